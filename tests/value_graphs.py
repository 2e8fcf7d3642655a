"""Seeded random graphs over one tensor shape, and inputs from the corners of their domain."""

import re

import numpy as np
import onnxruntime

from helpers import build

SHAPE = (1, 4, 4, 4)
UNARY = """Abs Acos Asin Asinh Atan Ceil Celu Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish
    LeakyRelu Log LogSoftmax Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Softmax
    Softplus Softsign Sqrt Tan Tanh ThresholdedRelu Transpose<perm=[0,3,1,2]> Softmax<axis=1>
    Trilu Hardmax LpNormalization LpNormalization<p=1> Dropout""".split()
BINARY = "Add Sub Mul Div Max Min Sum Mean Pow PRelu MatMul Mod<fmod=1>".split()
REDUCTIONS = "Sum Mean Max Min L1 L2 SumSquare LogSum LogSumExp".split()
NUMBERS = (0, 1, -1, 2, 3, 0.5, -0.25, 0.1, 1 / 3, 6, 255, 1e-12, 1e4, -1e9, -3.4e38, -np.inf)

# In each step, A and B are earlier tensors, K and L numbers, Y the result and T a temporary name.
STEPS = [
    *(f"Y = {op}(A)" for op in UNARY),
    *(f"Y = {op}(A, B)" for op in BINARY),
    *(f"Y = {op}(A, K)" for op in BINARY if op != "MatMul"),
    *(f"T = Reduce{op}(A, last) Y = Expand(T, shape)" for op in REDUCTIONS),
    *(f"T = {op}(A, K) Y = Where(T, A, L)" for op in ("Greater", "LessOrEqual", "Equal")),
    *(f"T = Cast<to={to}>(A) Y = CastLike(T, A)" for to in (2, 6, 9, 10)),
    "T = Less(A, B) Y = Where(T, K, B)",
    "T = IsNaN(A) Y = Where(T, K, A)",
    "T = IsInf(A) Y = Where(T, K, A)",
    "Y = Where(causal, A, K)",
    "Y = Sub(K, A)",
    "Y = Div(K, A)",
    "Y = Pow(K, A)",
    "Y = Mul(A, A)",
    "Y = Clip(A, K, L)",
    "Y = Clip(A, K)",
    "Y = Mul(A, vector)",
    "Y = CumSum(A, three)",
    "Y = Conv(A, pointwise, vector)",
    "Y = Conv<pads=[1,1,1,1]>(A, kernel)",
    "Y = Conv<pads=[0,0,1,1], group=4>(A, box)",
    "Y = ConvTranspose<pads=[1,1,1,1]>(A, kernel)",
    "Y = MatMul(A, matrix)",
    "Y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(A)",
    "Y = MaxPool<kernel_shape=[2,2], pads=[0,0,1,1]>(A)",
    "Y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(A)",
    "Y = AveragePool<kernel_shape=[4,3], pads=[2,1,1,1]>(A)",
    "T = GlobalAveragePool(A) Y = Expand(T, shape)",
    "T = ReduceMax(A, last) Y = Sub(A, T)",
    "T = ReduceMax(A, last) Y = Div(A, T)",
    "T = ArgMax<axis=1>(A) Tf = CastLike(T, A) Y = Expand(Tf, shape)",
    "T = Concat<axis=3>(A, B) Y = Slice(T, three_of, seven_of, last)",
    "T = Concat<axis=3>(A, B) Y, Tb = Split<axis=3, num_outputs=2>(T)",
    "T = Concat<axis=3>(A, B) Y = Slice(T, one_of, eight_of, last, two_of)",
    "T = Pad(A, pads, K) Y = Slice(T, one_of, eight_of, last)",
    "T = Slice(A, one_of, eight_of, last) Y = Resize<mode='linear'>(T, , , shape)",
    "T = Slice(A, one_of, eight_of, last) Y = Resize<mode='cubic'>(T, , , shape)",
    "T = QuantizeLinear(A, step, middle) Y = DequantizeLinear(T, step, middle)",
    "Y = LayerNormalization(A, vector, vector)",
    "Y = InstanceNormalization(A, vector, vector)",
    "Y = BatchNormalization(A, vector, vector, vector, variance)",
    """Y = Loop(three, , A) <body = Tg (int64 Ti, bool Tc, TYPE[1,4,4,4] Ts) => (bool Tm, TYPE[] Tr)
        { Tm = Identity(Tc) Tp = Mul(Ts, K) Tr = Add(Tp, B) }>""",
    """Y = If(flag) <then_branch = Tg () => (TYPE[] Ta) { Ta = Relu(A) },
        else_branch = Th () => (TYPE[] Tb) { Tb = Sub(B, K) }>""",
]
_TOUCHY_OPS = "Floor Ceil Round Cast< Greater Equal ArgMax Hardmax Log( Sqrt Where Quantize".split()
TOUCHY = [step for step in STEPS if any(op in step for op in _TOUCHY_OPS)]
"""Steps that show up a change in the last digit, or a NaN. Most graphs end in one."""

_FOR_INTEGERS = """Abs( Neg( Sign( Add( Sub( Mul( Max( Min( Pow( MatMul( Clip( Where( CumSum(
    Concat< Pad( Transpose< Trilu( ReduceSum( ReduceMean( ReduceL1( ArgMax<""".split()
INTEGER_STEPS = [step for step in STEPS if any(f" {op}" in step for op in _FOR_INTEGERS)]
INTEGER_STEPS = [step for step in INTEGER_STEPS if not re.search("Is[IN]|Div|Resize|Loop|If", step)]
INTEGER_STEPS += ["Y = Div(A, seven)", "Y = Mod(A, seven)", "Y = Mod<fmod=1>(A, seven)"]
INTEGER_STEPS += ["T = Cast<to=1>(A) Tf = Div(T, third) Y = CastLike(Tf, A)"]
# Attention's first lines, with and without the guard for a row that is wholly masked.
MASKED = "scores = MatMul(x, matrix) masked = Add(scores, mask) "
MASKED = (
    MASKED + "first = Softmax(masked)",
    MASKED + "p = Softmax(masked) bad = IsNaN(p) first = Where(bad, nothing, p)",
    "keep = Greater(mask, floor) first = Where(keep, x, nothing)",
)
_TYPES = {np.float32: "float", np.float16: "float16", np.int32: "int32"}


def _constants(rng, dtype):
    def noise(*shape):
        return (rng.standard_normal(shape) * (3 if dtype == np.int32 else 1)).astype(dtype)

    return {
        "seven": np.array(7, dtype),
        "third": 1 / 3,
        "nothing": np.array(0, dtype),
        "floor": np.array(-1, dtype),
        "last": [3],
        "three": 3,
        "shape": list(SHAPE),
        "pads": [0] * 7 + [1],
        "one_of": [1],
        "two_of": [2],
        "three_of": [3],
        "seven_of": [7],
        "eight_of": [8],
        "vector": noise(4),
        "variance": abs(noise(4)),
        "matrix": noise(4, 4),
        "pointwise": noise(4, 4, 1, 1),
        "kernel": noise(4, 4, 3, 3),
        "box": np.full((4, 1, 2, 2), 0.25, dtype),
        "causal": np.tril(np.ones((4, 4), bool), int(rng.integers(-1, 1))),
        "step": np.array(0.5, dtype),
        "middle": np.array(128, np.uint8),
    }


def random_graph(seed, length=6, dtype=np.float32, every_tensor=True, masked=False):
    """Inputs `x`, `image` (uint8) and `flag`. The outputs are all steps' results, or the last."""
    rng, kind, is_whole = np.random.default_rng(seed), _TYPES[dtype], dtype == np.int32
    constants, tensors = _constants(rng, dtype), ["pixels", "first"] if masked else ["x", "pixels"]
    lines = [MASKED[seed % len(MASKED)]] if masked else []
    numbers = [n for n in NUMBERS if abs(n) < 2**31] if is_whole else NUMBERS
    for index in range(length):
        names = {"Y": f"y{index}", "T": f"t{index}", "K": f"k{index}", "L": f"l{index}"}
        names |= {"A": tensors[-1] if rng.random() < 0.7 else rng.choice(tensors)}
        names |= {"B": rng.choice(tensors)}
        with np.errstate(over="ignore"):
            constants |= {names[n]: np.array(rng.choice(numbers)).astype(dtype) for n in "KL"}
        steps = TOUCHY if index == length - 1 and rng.random() < 0.6 else STEPS
        steps = INTEGER_STEPS if is_whole else steps
        step = steps[rng.integers(len(steps))].replace("TYPE", kind).replace("'", '"')
        lines.append(_named(step, names))
        tensors.append(names["Y"])
    body = "pixels = CastLike(image, x) " + " ".join(lines)
    outputs = ", ".join(f"{kind}[1,4,4,4] {name}" for name in tensors[2 if every_tensor else -1 :])
    inputs = f"{kind}[1,4,4,4] x, uint8[1,4,4,4] image, bool flag"
    inputs += f", {kind}[1,4,4,4] mask" if masked else ""
    used = {name: constant for name, constant in constants.items() if name in body}
    return build(f"{inputs} => {outputs}", body, 20, 9, **used)


def _named(step, names):
    return re.sub(r"\b([ABKLY])\b|\b(T)(?=[a-z]?\b)", lambda m: names[m[1] or m[2]], step)


def corner_inputs(seed, dtype=np.float32):
    rng = np.random.default_rng(seed)
    noise, whole = rng.standard_normal(SHAPE), rng.integers(-8, 17, SHAPE)
    huge, tiny = {np.float16: (500, 1e-3), np.int32: (1e3, 0)}.get(dtype, (1e8, 1e-20))
    floats = (noise, whole, whole / 2, np.zeros(SHAPE), np.full(SHAPE, 3), 30 * noise, huge * noise)
    floats += (tiny * noise, noise + 100, abs(noise), -abs(noise))
    images = (rng.integers(0, 256, SHAPE), np.full(SHAPE, 255), np.zeros(SHAPE), whole % 3)
    for index, x in enumerate(floats):
        image = images[index % len(images)].astype(np.uint8)
        yield {"x": x.astype(dtype), "image": image, "flag": np.array(bool(index % 2))}


def session_of(model):
    """None if onnxruntime cannot load it, as where it has no kernel for float16."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options)
    except Exception:  # Its errors share no base class.
        return None
