"""What LiteRT's builtin kernels run."""

from lowerpy.passes.targets.limits import BIAS, LAST_AXIS, NAMED_PADDING
from lowerpy.passes.targets.target import Target, runs

KERNELS = [
    runs("Conv2D DepthwiseConv2D Conv3D", "any", NAMED_PADDING, BIAS),
    runs("MaxPool2D AvgPool2D L2Pool2D TransposedConv2D TransposedConv3D", "any", NAMED_PADDING),
    runs("TensorSoftmax TensorLogSoftmax", "any", LAST_AXIS),
    runs(
        """EltwiseAdd EltwiseSub EltwiseMul EltwiseDiv EltwiseFloorDiv EltwiseFloorMod EltwiseMax EltwiseMin
        EltwisePow EltwiseAtan2 EltwiseAnd EltwiseOr EltwiseBitXor EltwiseRightShift EltwiseEqual EltwiseNotEqual
        EltwiseLess EltwiseLessEqual EltwiseGreater EltwiseGreaterEqual EltwiseSquaredDifference PReLU
        EltwiseSelect EltwiseAbs EltwiseNeg EltwiseSign EltwiseExp EltwiseLog EltwiseSqrt EltwiseSin EltwiseCos
        EltwiseFloor EltwiseRound EltwiseNot ZerosLike Tanh Sigmoid EltwiseCeil EltwiseSquare EltwiseRsqrt ReLU
        ReLU6 ReLUN1To1 ReLU0To1 LeakyReLU ELU HardSwish GELU Cast ComplexAbs ComplexReal ComplexImag If While
        Call CallOnce VariableHandle ReadVariable AssignVariable ResizeNearest ResizeBilinear DepthToSpace
        SpaceToDepth SpaceToBatch BatchToSpace FullyConnected MatMul RFFT2D TensorGather EmbeddingLookup
        TensorGatherND TensorScatterND TensorUpdateSlice TensorOneHot TensorNonZero TensorTopK
        TensorReverseSequence L2Normalize LocalResponseNorm Quantize Dequantize Densify SequenceLSTM SVDF
        NonMaxSuppression TensorReduce.MEAN TensorReduce.SUM TensorReduce.PROD TensorReduce.MAX TensorReduce.MIN
        TensorReduce.ANY TensorReduce.ALL TensorArgReduce TensorCumSum TensorShape TensorReshape TensorSqueeze
        TensorUnsqueeze TensorReinterpret TensorTranspose TensorBroadcast TensorTile TensorFill TensorRange
        TensorConcat TensorStack TensorUnstack TensorSplit TensorSlice TensorStridedSlice TensorConstantPad
        TensorMirrorPad TensorReverse""",
        "any",
    ),
]

TARGET = Target("litert", KERNELS, keeps=lambda node: node.op.has_effects)
