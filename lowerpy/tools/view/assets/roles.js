// What each operand and result of an op is for.

const GATES = ["input", "forget", "cell", "output"];
const perGate = (what, gates = GATES) => gates.map(gate => `${gate} gate ${what}`);
const bothWays = roles => ["forward", "backward"].flatMap(way => roles.map(role => `${way} ${role}`));
const LSTM_WEIGHTS = [
  ...perGate("weights"), ...perGate("recurrent weights"), ...perGate("peephole", ["input", "forget", "output"]),
  ...perGate("bias"), "projection weights", "projection bias",
];
const LSTM_STATES = ["output state", "cell state"], RNN_WEIGHTS = ["weights", "recurrent weights", "bias", "state"];
const LSTM_OPERANDS = ["input", ...LSTM_WEIGHTS, ...LSTM_STATES, ...perGate("layer norm")];

// The ops whose own methods do not name their operands.
const OPERANDS = new Map(Object.entries({
  LSTM: LSTM_OPERANDS,
  SequenceLSTM: LSTM_OPERANDS,
  BidirectionalLSTM: ["input", ...bothWays(LSTM_WEIGHTS), ...bothWays(LSTM_STATES), "auxiliary input", ...bothWays(perGate("auxiliary weights"))],
  BidirectionalRNN: ["input", ...bothWays(RNN_WEIGHTS), "auxiliary input", ...bothWays(["auxiliary weights"])],
  TensorConcat: [],
  TensorStack: [],
  Elementwise: [],
  TFLite_Detection_PostProcess: ["box encodings", "class scores", "anchors"],
}));
const RESULTS = new Map(Object.entries({
  TFLite_Detection_PostProcess: ["boxes", "classes", "scores", "number of detections"],
  TensorTopK: ["values", "indices"],
  Unique: ["values", "indices"],
}));
const SPELLED_OUT = new Map(Object.entries({ x: "input", w: "weights", h: "state", recurrent: "recurrent weights" }));

function operandRole(model, node, at) {
  const role = (OPERANDS.get(node.op) ?? model.roles[node.op])[at] ?? "";
  return SPELLED_OUT.get(role) ?? role.replaceAll("_", " ");
}

const resultRole = tensor => RESULTS.get(tensor.maker?.op)?.[tensor.maker.outputs.indexOf(tensor)] ?? "";
