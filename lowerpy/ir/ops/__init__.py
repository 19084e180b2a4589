"""Every op, by family. `ops.Conv2D` and the like are the names to use."""

from lowerpy.ir.ops.binary import *
from lowerpy.ir.ops.control import *
from lowerpy.ir.ops.detection import *
from lowerpy.ir.ops.image import *
from lowerpy.ir.ops.indexing import *
from lowerpy.ir.ops.integer import *
from lowerpy.ir.ops.legacy import *
from lowerpy.ir.ops.legacy_pool import *
from lowerpy.ir.ops.matrix import *
from lowerpy.ir.ops.norms import *
from lowerpy.ir.ops.quantize import *
from lowerpy.ir.ops.random import *
from lowerpy.ir.ops.recurrent import *
from lowerpy.ir.ops.reduction import *
from lowerpy.ir.ops.refused import *
from lowerpy.ir.ops.shape import *
from lowerpy.ir.ops.slicing import *
from lowerpy.ir.ops.spatial import *
from lowerpy.ir.ops.unary import *
