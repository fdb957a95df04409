"""The networks, and the modules of each paper for use in other networks."""

from relafjax.models.alfem import ALFEM
from relafjax.models.contract import Output
from relafjax.models.csa import CSA
from relafjax.models.dcffm import DCFFM
from relafjax.models.f3net import F3Net
from relafjax.models.layers import FeatureMap
from relafjax.models.mesoinception import MesoInception
from relafjax.models.relaf_net import ReLAFNet
from relafjax.models.relam import ReLAM
from relafjax.models.spsl import SPSL
from relafjax.models.wavelet_csa import WaveletCSA
from relafjax.models.xception import Xception

__all__ = [
    "ALFEM",
    "CSA",
    "DCFFM",
    "SPSL",
    "F3Net",
    "FeatureMap",
    "MesoInception",
    "Output",
    "ReLAFNet",
    "ReLAM",
    "WaveletCSA",
    "Xception",
]
