// A layered drawing of a directed acyclic graph, in time close to linear in its size.

const GAP_X = 24, LANE = 12, GAP_Y = 44, SWEEPS = 8;
// Past this many bends, long edges are drawn straight instead of being led around the nodes.
const MAX_BENDS = 300000;

// Gives each node (in execution order, with `width`, `height`, `from` and `to`) its centre `x`, `y`.
// Returns the `bounds` of the drawing and its `wires`: pieces of edges, each with its `points`.
function layOut(nodes, edges) {
  assignRanks(nodes);
  const layers = buildLayers(nodes, edges);
  for (let sweep = 0; sweep < SWEEPS; sweep++) reorder(layers, sweep % 2 === 1);
  for (const layer of layers) pack(layer, layer.map(() => 0), layer.map(() => 1));
  for (let sweep = 0; sweep < 2 * SWEEPS; sweep++) align(layers, sweep % 2 === 1);
  straighten(layers);

  const bounds = { left: Infinity, right: -Infinity, top: 0, bottom: 0 };
  for (const layer of layers) {
    const height = layer.reduce((most, cell) => Math.max(most, cell.height), 0);
    for (const cell of layer) {
      Object.assign(cell, { y: bounds.bottom + height / 2, top: bounds.bottom, bottom: bounds.bottom + height });
      bounds.left = Math.min(bounds.left, cell.x - cell.width / 2);
      bounds.right = Math.max(bounds.right, cell.x + cell.width / 2);
    }
    const slant = layer.reduce((most, a) => a.below.reduce((m, b) => Math.max(m, Math.abs(a.x - b.x)), most), 0);
    bounds.bottom += height + GAP_Y + Math.min(slant / 12, 2 * GAP_Y);
  }
  bounds.bottom -= GAP_Y;
  return { bounds, wires: nodes.flatMap(node => [...stretches(node), ...arrivals(node)]) };
}

// Every node as early as it can be; then side chains, such as those of weights, move down to their readers.
function assignRanks(nodes) {
  for (const node of nodes) {
    node.rank = node.from.reduce((rank, edge) => Math.max(rank, edge.source.rank + 1), 0);
    node.fed = node.kind === "input" || node.from.some(edge => edge.source.fed);
  }
  for (const node of nodes.toReversed()) {
    if (node.to.length && (!node.fed || node.from.length < 2)) {
      node.rank = node.to.reduce((rank, edge) => Math.min(rank, edge.target.rank - 1), Infinity);
    }
  }
}

// An edge that skips layers gets a lane through each. Edges that carry one tensor share their lane.
function buildLayers(nodes, edges) {
  const layers = [];
  const place = (cell, rank) => {
    while (layers.length <= rank) layers.push([]);
    return Object.assign(cell, { above: [], below: [], order: layers[rank].push(cell) - 1 });
  };
  const link = (upper, lower) => (upper.below.push(lower), lower.above.push(upper));
  for (const node of nodes) place(node, node.rank).lanes = [];
  let bends = 0;
  for (const edge of edges) {
    const { source, target } = edge, skipped = target.rank - source.rank - 1;
    const lane = (source.lanes[edge.result] ??= []);
    edge.lane = [];
    if (skipped > lane.length && bends + skipped - lane.length > MAX_BENDS) continue;
    for (; lane.length < skipped; bends++) {
      const bend = place({ width: 0, height: 0, isBend: true }, source.rank + lane.length + 1);
      link(lane.at(-1) ?? source, bend);
      lane.push(bend);
    }
    Object.assign(edge, { lane, skipped });
    link(lane[skipped - 1] ?? source, target);
  }
  return layers;
}

// Sort each layer by the mean place of its neighbours in the layer before, which undoes most crossings.
function reorder(layers, upwards) {
  for (const layer of upwards ? layers.toReversed() : layers) {
    if (layer.length < 2) continue;
    const movable = layer.filter(cell => (upwards ? cell.below : cell.above).length);
    for (const cell of movable) {
      const others = upwards ? cell.below : cell.above;
      cell.pull = others.reduce((sum, other) => sum + other.order, 0) / others.length;
    }
    const slots = movable.map(cell => cell.order);
    movable.sort((a, b) => a.pull - b.pull).forEach((cell, at) => (layer[(cell.order = slots[at])] = cell));
  }
}

// Move each cell towards its neighbours in the layer before. Lanes and plain chains pull hardest.
function align(layers, upwards) {
  for (const layer of upwards ? layers.toReversed() : layers) {
    const wishes = [], weights = [];
    for (const cell of layer) {
      let sum = cell.x * 1e-3, total = 1e-3;
      for (const other of upwards ? cell.below : cell.above) {
        const weight = cell.isBend === other.isBend ? (cell.isBend || (cell.fed && other.fed) ? 4 : 1) : 0.02;
        sum += weight * other.x;
        total += weight;
      }
      wishes.push(sum / total);
      weights.push(total);
    }
    pack(layer, wishes, weights);
  }
}

const distance = (a, b) => (a.width + b.width) / 2 + (a.isBend && b.isBend ? LANE : GAP_X);

// The places closest to the wishes that keep the order and the gaps: an isotonic regression.
function pack(layer, wishes, weights) {
  const blocks = [], offsets = [];
  layer.forEach((cell, at) => {
    offsets.push(at ? offsets[at - 1] + distance(layer[at - 1], cell) : 0);
    const block = { start: at, weight: weights[at], sum: weights[at] * (wishes[at] - offsets[at]) };
    while (blocks.length && blocks.at(-1).sum / blocks.at(-1).weight > block.sum / block.weight) {
      const { start, weight, sum } = blocks.pop();
      Object.assign(block, { start, weight: block.weight + weight, sum: block.sum + sum });
    }
    blocks.push(block);
  });
  blocks.forEach((block, index) => {
    const end = blocks[index + 1]?.start ?? layer.length;
    for (let at = block.start; at < end; at++) layer[at].x = block.sum / block.weight + offsets[at];
  });
}

// Make each lane one straight line, where the cells beside it leave room for that.
function straighten(layers) {
  const room = cell => {
    const layer = layers[cell.rank], before = layer[cell.order - 1], after = layer[cell.order + 1];
    return [before ? before.x + distance(before, cell) : -Infinity, after ? after.x - distance(cell, after) : Infinity];
  };
  layers.forEach((layer, rank) => layer.forEach(cell => (cell.rank = rank)));
  for (const lane of layers.flat().flatMap(cell => cell.lanes ?? [])) {
    for (let start = 0, end = 0; start < lane.length; start = end) {
      let [low, high] = room(lane[end++]);
      for (; end < lane.length; end++) {
        const [least, most] = room(lane[end]);
        if (least > high || most < low) break;
        [low, high] = [Math.max(low, least), Math.min(high, most)];
      }
      const x = Math.min(Math.max((lane[start - 1] ?? lane[0].above[0]).x, low), high);
      for (let at = start; at < end; at++) lane[at].x = x;
    }
  }
}

const exit = cell => (cell.isBend ? [] : [[cell.x, cell.y + cell.height / 2]]).concat([[cell.x, cell.bottom]]);

// The last stretch of each edge into `node`. They arrive side by side, in the order that they come from.
function arrivals(node) {
  const last = edge => edge.lane[edge.skipped - 1] ?? edge.source;
  const step = Math.min(14, (node.width - 20) / node.from.length);
  return node.from.toSorted((a, b) => last(a).x - last(b).x).map((edge, at) => {
    const x = node.x + (at - (node.from.length - 1) / 2) * step;
    return { source: edge.source, edge, points: [...exit(last(edge)), [x, node.top], [x, node.y - node.height / 2]] };
  });
}

// The lanes out of `node`, cut where one turns or an edge leaves it, so that each piece is drawn once.
function stretches(node) {
  const wires = [];
  for (const lane of node.lanes.filter(Boolean)) {
    let start = 0;
    lane.forEach((bend, at) => {
      if (bend.below.length === 1 && lane[at + 1]?.x === bend.x) return;
      const points = [...exit(lane[start - 1] ?? node), [bend.x, lane[start].top], [bend.x, bend.bottom]];
      wires.push({ source: node, lane, start, points });
      start = at + 1;
    });
  }
  return wires;
}
