"""The user's own data as inputs for a model: pictures, audio, NumPy files and iterables."""

from lowerpy.tools.data.loader import Data as Data, Sample as Sample, Samples as Samples
from lowerpy.tools.data.pictures import Channels as Channels
