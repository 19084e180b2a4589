// Makes a graph's cards and edges: a card for each operator of the file, or for each IR op.
// Constants are not cards: they are lines on the card of each operator that reads them.

const CHARACTER = 6.7, BAND = 22, LINE = 15;
const FAMILIES = Object.entries({
  linear: /Conv[23I]|FullyConnected|MatMul|Gemm|LSTM|GRU|RNN|SVDF|Attention/,
  window: /Pool|Reduce|Resize|Norm|Standardize/,
  activation: /ReLU|Tanh|Sigmoid|Logistic|Swish|ELU|Softmax|Clamp/,
  recode: /uantize|Cast|Densify|Reinterpret/,
  control: /^(If|While|Call)|Variable/,
  layout: /^Tensor|code$/,
});

const drawingOf = graph => (graph.drawings[+state.showIR] ??= makeDrawing(graph, state.showIR));
const operatorsOf = graph => drawingOf(graph).cards.filter(card => card.kind === "op");
const cardOf = node => drawingOf(node.graph).cardOf.get(node);

function makeDrawing(graph, showIR) {
  // A body that the importer wrote for one operator has no operators of the file in it.
  const callers = new Set(graph.callers.map(node => node.layer));
  const isIR = node => showIR || callers.has(node.layer);
  const read = new Set(graph.outputs.map(end => end.tensor));
  const groups = inOrder(graph.nodes, node => (isIR(node) ? node : node.layer));
  for (const nodes of groups) for (const tensor of outsideOperands(nodes)) read.add(tensor);

  const end = kind => ({ name, tensor, aliases, about }) => ({
    kind, name, tensor, aliases, about, operator: kind, title: name || aliases[0] || kind, nodes: [],
    operands: kind === "output" ? [{ tensor, role: "" }] : [], results: kind === "input" ? [tensor] : [],
  });
  const cards = [
    ...graph.inputs.map(end("input")),
    ...groups.map(nodes => operatorCard(nodes, isIR(nodes[0]), read)),
    ...graph.outputs.map(end("output")),
  ];
  const makers = new Map(), edges = [];
  for (const card of cards) {
    Object.assign(card, { graph, from: [], to: [] });
    for (const tensor of new Set(card.operands.map(operand => operand.tensor))) {
      const source = makers.get(tensor);
      if (!source) continue;
      const edge = { source, target: card, tensor, result: source.results.indexOf(tensor) };
      for (const list of [source.to, card.from, edges]) list.push(edge);
    }
    for (const tensor of card.results) makers.set(tensor, card);
    writeCard(card);
  }
  return { cards, edges, makers, cardOf: new Map(cards.flatMap(card => card.nodes.map(node => [node, card]))) };
}

function outsideOperands(nodes) {
  const members = new Set(nodes);
  return nodes.flatMap(node => node.inputs).filter(tensor => tensor && !members.has(tensor.maker));
}

// Groups the nodes by key, each group after those that it reads. Where others stand between the
// nodes of one key, as an unrolled loop's body does, the group is cut in two.
function inOrder(nodes, keyOf) {
  const waiting = Map.groupBy(nodes, keyOf), done = new Set(), groups = [];
  const ready = members => {
    const taken = new Set();
    for (const node of members) {
      if (node.inputs.every(tensor => !tensor?.maker || done.has(tensor.maker) || taken.has(tensor.maker))) taken.add(node);
    }
    return taken;
  };
  const emit = (key, taken) => {
    for (const node of taken) done.add(node);
    waiting.set(key, waiting.get(key).filter(node => !taken.has(node)));
    if (taken.size) groups.push([...taken]);
  };
  const makersFor = key => outsideOperands(waiting.get(key)).filter(({ maker }) => maker && !done.has(maker)).map(({ maker }) => keyOf(maker));
  for (const first of nodes) {
    if (done.has(first)) continue;
    const stack = [[keyOf(first), makersFor(keyOf(first))]], entered = new Set([keyOf(first)]);
    while (stack.length) {
      const [key, needed] = stack.at(-1), next = needed.pop();
      if (next === undefined) emit(stack.pop()[0], ready(waiting.get(key)));
      else if (!entered.has(next)) entered.add(next), stack.push([next, makersFor(next)]);
    }
  }
  return groups;
}

function familyOf({ op, attributes }) {
  if ("custom" in attributes || "reason" in attributes) return "foreign";
  return FAMILIES.find(([, pattern]) => pattern.test(op))?.[0] ?? "other";
}

// The node that does an operator's work, as the convolution does among its changes of layout.
function principal(nodes) {
  const order = ["foreign", "linear", "control", "window", "activation", "other", "recode", "layout"];
  const rank = node => order.indexOf(familyOf(node)) + /code$|Shape$/.test(node.op) / 2;
  return nodes.reduce((best, node) => (rank(node) <= rank(best) ? node : best));
}

function operatorCard(nodes, isIR, read) {
  const main = principal(nodes), members = new Set(nodes), last = nodes.at(-1);
  const beforeLayout = tensor => {
    while (members.has(tensor.maker) && /layout|recode/.test(familyOf(tensor.maker)) && tensor.maker.inputs[0]) tensor = tensor.maker.inputs[0];
    return tensor;
  };
  const named = [main, ...nodes.filter(node => node !== main && node.op === "BiasAdd")]
    .flatMap(node => node.inputs.map((tensor, at) => tensor && { tensor: beforeLayout(tensor), role: operandRole(node.graph.model, node, at) }))
    .filter(operand => operand && !members.has(operand.tensor.maker));
  // Unnamed constants of the other nodes are the importer's own, unless they hold weights.
  const known = new Set(named.map(operand => operand.tensor));
  const others = [...new Set(outsideOperands(nodes))].filter(tensor => !known.has(tensor) && (!tensor.kind || tensor.name || tensor.size > 8));
  const operator = isIR ? main.op : main.operator, { activation } = main.attributes;
  return {
    kind: "op", nodes, main, operator, name: nodeName(last), aliases: [],
    title: operator + (activation && !/LSTM|RNN|GRU/.test(main.op) ? ` + ${activation}` : ""),
    operands: [...named, ...others.map(tensor => ({ tensor, role: "" }))],
    results: nodes.flatMap(node => node.outputs.filter(tensor => node === last || read.has(tensor))),
    subgraphs: [...new Set(nodes.flatMap(node => node.subgraphs))],
    refusal: main.refusal ?? main.attributes.reason,
    rewrite: main.rewrite,
  };
}

function writeCard(card) {
  const constantLine = ({ tensor, role }) => {
    const listed = tensor.size <= 8 && tensor.values ? `[${tensor.values.map(shortened).join(", ")}]` : "";
    const text = tail(listed && listed.length <= 26 ? listed : typeText(tensor.type), 26);
    return role.length > 1 && role !== "input" ? `${role} ${text}` : text;
  };
  if (card.kind === "op") {
    const constants = card.operands.filter(({ tensor }) => tensor.kind);
    card.lines = constants.slice(0, 3).map(constantLine);
    if (constants.length > 3) card.lines[2] = `and ${constants.length - 2} more`;
  } else {
    const aliases = card.aliases.filter(alias => alias !== card.title);
    const role = card.kind === "output" && resultRole(card.tensor);
    card.lines = [[card.kind, aliases.join(", ") || role].filter(Boolean).join(": "), typeText(card.tensor.type)].map(text => tail(text, 34));
  }
  card.title = tail(card.title, 32);
  card.width = Math.max(96, ...[card.title, ...card.lines].map(text => text.length * CHARACTER + 20));
  card.height = BAND + (card.lines.length && card.lines.length * LINE + 6);
  card.family = card.main ? familyOf(card.main) : "end";
}
