"""Where a crop puts a face's landmarks."""

import numpy as np

# Where YuNet's five landmarks go, as fractions of the crop's side.
_ARCFACE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
_GEND = np.array([[0.34, 0.46], [0.66, 0.46], [0.5, 0.64], [0.37, 0.82], [0.63, 0.82]])
TEMPLATES = {
    "template": (_ARCFACE / 112 + 0.15) / 1.3,  # DeepfakeBench's: ArcFace's with a margin of 1.3
    "gend": (_GEND + 0.15) / 1.3,
    # Their mean places in dlib's aligned crops, so that both detectors frame a face alike.
    "aligned": np.array([[0.327, 0.292], [0.673, 0.292], [0.5, 0.501], [0.357, 0.68], [0.643, 0.68]]),
}
