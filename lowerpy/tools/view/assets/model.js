// Turns the page's data into linked objects: models, graphs, IR nodes and tensors.

function readModel(model) {
  for (const graph of model.graphs) {
    const tensors = graph.tensors, end = (name, tensor) => ({ name, tensor, aliases: [] });
    for (const tensor of tensors) tensor.type = model.types[tensor.type];
    Object.assign(graph, { model, keys: [], callers: [], drawings: [] });
    graph.inputs = graph.inputs.map(at => end(tensors[at].name, tensors[at]));
    graph.outputs = graph.outputs.map(([name, at]) => end(name, tensors[at]));
    for (const node of graph.nodes) {
      node.graph = graph;
      node.inputs = node.inputs.map(at => tensors[at]);
      node.outputs = node.outputs.map((at, result) => Object.assign(tensors[at], { maker: node, bytes: node.resultBytes[result] }));
      node.subgraphs = node.subgraphs.map(at => model.graphs[at]);
    }
  }
  for (const node of model.graphs.flatMap(graph => graph.nodes)) for (const inner of node.subgraphs) inner.callers.push(node);
  for (const { key, graph, inputs, outputs } of model.signatures) {
    const entry = model.graphs[graph];
    entry.keys.push(key);
    for (const [name, at] of Object.entries(inputs)) entry.inputs[at].aliases.push(name);
    for (const [name, at] of Object.entries(outputs)) entry.outputs[at].aliases.push(name);
  }
  labelGraphs(model.graphs);
  readMetadata(model);
}

const nodeName = node => node.name || (node.outputs.find(tensor => tensor.name)?.name ?? "");

// A graph goes by its signature, or by its own name and its caller's. No two get the same label.
function labelGraphs(graphs) {
  for (const graph of graphs) {
    const [caller] = graph.callers;
    graph.label = caller ? `${graph.name} of ${tail(nodeName(caller) || caller.operator, 40)}` : graph.name;
    if (graph.keys.length && graph.model.signatures.length > 1) graph.label = graph.keys.join(", ");
  }
  for (const namesakes of Map.groupBy(graphs, graph => graph.label).values()) {
    if (namesakes.length > 1) namesakes.forEach((graph, at) => (graph.label += ` (${at + 1})`));
  }
}
