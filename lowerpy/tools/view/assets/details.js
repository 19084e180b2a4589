// The side panel: the chosen card, or else a summary of the graph.

const cardLink = (card, text = card.title) => link(text, () => goTo(card));
const cardRow = card => row(cardLink(card), tail(card.name, 36));
const attributeRows = node => Object.entries(node.attributes).filter(([name]) => name !== "custom" && name !== "reason");

function cardDetails(card, other) {
  const { makers } = drawingOf(card.graph), mark = markOf(card);
  const operand = ({ tensor, role }, at) => {
    const maker = makers.get(tensor);
    return tensorBlock(tensor, role || resultRole(tensor) || `operand ${at}`, maker ? cardLink(maker) : tensor.kind);
  };
  const result = (tensor, at) => {
    const readers = card.to.filter(edge => edge.tensor === tensor).map(edge => make("div", "", cardLink(edge.target)));
    return tensorBlock(tensor, resultRole(tensor) || `result ${at}`, readers.length ? paged(readers, reader => reader, 8) : "not read");
  };
  const figures = card.kind === "op" ? state.measures.filter(measure => isWorthShowing(measure, measure.of(card))) : [];
  const figure = measure => {
    const value = measure.of(card), total = sum(operatorsOf(card.graph).map(measure.of));
    const share = value && !measure.isDecibels && !measure.isShare ? ` (${percent(value / total)})` : "";
    return row(measure.label, figureText(measure, value) + share);
  };
  const isSource = other === state.panes[1];
  return [
    make("h2", "", card.operator),
    nameLine(card.name),
    line(card.about),
    line(card.aliases.length && `In the signature: ${card.aliases.join(", ")}`),
    mark && make("p", `mark ${mark.kind}`, mark.text),
    other && section(isSource ? "Becomes" : "Comes from", other.linked, cardRow),
    other && !other.linked.length && line("Nothing in the other model matches it."),
    section("Figures", figures, figure),
    section("Attributes", card.main ? attributeRows(card.main) : [], ([name, value]) => row(name, value)),
    section("Subgraphs", card.subgraphs ?? [], graph => row(link(graph.label, () => enter(graph, card.main)), "")),
    section("Operands", card.operands, operand),
    section("Results", card.results, result),
    card.main && line(state.showIR ? `From ${card.main.operator}` : `In the IR: ${[...new Set(card.nodes.map(node => node.op))].join(", ")}`),
  ];
}

// The ONNX importer makes no node for a Constant, an operator that changes nothing, or dead code.
function withoutCards(model) {
  const layers = new Map(model.graphs.flatMap(graph => graph.nodes.map(node => [node.layer, node.operator])));
  const drawn = Map.groupBy(layers.values(), operator => operator);
  const missing = Object.entries(model.operators).map(([operator, count]) => [operator, count - (drawn.get(operator)?.length ?? 0)]);
  return missing.filter(([, count]) => count > 0);
}

function graphDetails(graph) {
  const { model } = graph, { page } = state, operators = operatorsOf(graph);
  const ends = kind => drawingOf(graph).cards.filter(card => card.kind === kind);
  const end = card => make(
    "div", "tensor", cardLink(card, card.name || card.title),
    line(card.aliases.filter(alias => alias !== card.name).join(", ")), line(card.about || resultRole(card.tensor)),
    line(typeText(card.tensor.type)), line(quantizationText(card.tensor.type)),
  );
  const total = measure => {
    const values = operators.map(measure.of), hidden = values.filter(value => value === null).length;
    const elsewhere = measure.total && 1 - sum(values) / measure.total;
    const remark = hidden ? `, without ${counted(hidden, "layer")} of dynamic size` : elsewhere > 0.005 ? `, and ${percent(elsewhere)} of the total is in no layer here` : "";
    return row(measure.label, measure.text(sum(values)) + remark);
  };
  const counts = [...Map.groupBy(operators, card => card.operator)].sort((a, b) => b[1].length - a[1].length);
  const marked = kind => operators.filter(card => markOf(card)?.kind === kind);
  const notes = [...(page.notes ?? []), ...(page.results ?? []).flatMap(result => result.notes)];
  return [
    make("h2", "", graph.label),
    line(counted(operators.length, state.showIR ? "IR op" : "operator")),
    line(model.description),
    section("Report", notes, note => make("p", "tensor", note)),
    section("Problems", marked("refused"), cardRow),
    section(`Rewritten for ${page.target}`, marked("rewritten"), cardRow),
    section(operators.some(card => card.subgraphs.length) ? "Totals, without subgraphs" : "Totals", state.measures.filter(measure => !measure.isDecibels), total),
    section("Called by", graph.callers, node => cardRow(cardOf(node))),
    section("Signatures", model.signatures, ({ key, graph: at }) => row(link(key, () => enter(model.graphs[at])), model.graphs[at].name)),
    section("Inputs", ends("input"), end),
    section("Outputs", ends("output"), end),
    section("Operators", counts, ([name, members]) => row(link(name, () => searchFor(`op:${name}`)), `${members.length}`)),
    section("Not drawn: constant, idle or unused", withoutCards(model), ([name, count]) => row(name, `${count}`)),
    section("Metadata", model.facts, ([name, text]) => row(name, text)),
    section("Attached files", model.files, line),
    section("Keys", KEY_HELP, ([keys, action]) => row(keys, action)),
  ];
}
