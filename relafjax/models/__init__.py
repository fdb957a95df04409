"""The networks, and the modules of each paper for use in other networks."""

from relafjax.models.alfem import ALFEM
from relafjax.models.contract import Output
from relafjax.models.csa import CSA
from relafjax.models.dcffm import DCFFM
from relafjax.models.layers import FeatureMap
from relafjax.models.relaf_net import ReLAFNet
from relafjax.models.relam import ReLAM
from relafjax.models.wavelet_csa import WaveletCSA
from relafjax.models.xception import Xception

__all__ = ["ALFEM", "CSA", "DCFFM", "FeatureMap", "Output", "ReLAFNet", "ReLAM", "WaveletCSA", "Xception"]
