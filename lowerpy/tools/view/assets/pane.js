// One model's place on the page: which graph it shows, and which part of it.

// Some card or wire always reaches this many pixels into the view.
const MARGIN = 60;

class Pane {
  view = { x: 0, y: 0, scale: 1 };
  linked = [];

  constructor(model, isPaired) {
    this.model = model;
    this.scene = shape("g", { class: "scene" });
    this.svg = shape("svg", { class: "drawing" }, this.scene);
    this.scroll = Object.assign(make("input", "scroll"), { type: "range", min: 0, max: 1, step: "any", ariaLabel: "Position in the graph" });
    this.graphs = make("select", "graphs", model.graphs.map(graph => make("option", "", graph.label)));
    Object.assign(this.graphs, { hidden: model.graphs.length < 2, ariaLabel: "Graph" });
    this.up = make("button", "up");
    const bar = make("nav", "", isPaired && make("b", "", model.title), this.graphs, this.up);
    this.element = make("div", "pane", this.svg, bar, this.scroll);
  }

  get drawing() {
    return drawingOf(this.graph);
  }

  get size() {
    const { left, top, width, height } = this.svg.getBoundingClientRect();
    return { left, top, width: Math.max(width, 2 * MARGIN), height: Math.max(height, 2 * MARGIN) };
  }

  // The call that the user came in by, or else the first.
  get caller() {
    return this.graph.enteredFrom ?? this.graph.callers[0];
  }

  show(graph) {
    Object.assign(this, { graph, linked: [] });
    const { drawing, caller } = this;
    if (!drawing.bounds) {
      Object.assign(drawing, layOut(drawing.cards, drawing.edges));
      drawing.wires.forEach(trace);
    }
    this.graphs.selectedIndex = this.model.graphs.indexOf(graph);
    Object.assign(this.up, { hidden: !caller, textContent: caller ? `↑ Back to ${caller.operator}` : "" });
    this.fit();
    if (this.view.scale >= 0.6 || !drawing.cards.length) return;
    // A long model opens readable, at the top of what its inputs feed, rather than whole and tiny.
    const fed = drawing.cards.filter(card => card.fed && card.to.length);
    const first = (fed.length ? fed : drawing.cards).reduce((a, b) => (b.y < a.y ? b : a));
    this.move({ scale: 1, x: first.x, y: first.y + this.size.height / 2 - 80 });
  }

  fittingScale() {
    const { left, right, top, bottom } = this.drawing.bounds, { width, height } = this.size;
    return this.drawing.cards.length ? Math.min((width - 60) / (right - left), (height - 90) / (bottom - top), 1.2) : 1;
  }

  fit() {
    const { left, right, top, bottom } = this.drawing.bounds;
    this.move({ x: (left + right) / 2 || 0, y: (top + bottom) / 2, scale: this.fittingScale() });
  }

  centre({ x, y }) {
    this.move({ x, y, scale: Math.max(this.view.scale, 1) });
  }

  zoom(factor, [x, y] = [this.view.x, this.view.y]) {
    const { view } = this, scale = Math.min(Math.max(view.scale * factor, this.fittingScale() / 2), 4), kept = view.scale / scale;
    this.move({ scale, x: x + (view.x - x) * kept, y: y + (view.y - y) * kept });
  }

  // Panning may follow a long wire, away from every card.
  pan(dx, dy) {
    const { x, y, scale } = this.view;
    this.move({ x: x + dx / scale, y: y + dy / scale }, this.drawing.wires);
  }

  // Changes the view, and then brings it back by the least that keeps a card or a wire in it.
  move(changes, wires = []) {
    const view = Object.assign(this.view, changes), { width, height } = this.size;
    const reachX = (width / 2 - MARGIN) / view.scale, reachY = (height / 2 - MARGIN) / view.scale;
    const beyond = (low, high, centre, reach) => Math.max(low - centre - reach, 0) + Math.min(high - centre + reach, 0);
    let least = null;
    const consider = (left, right, top, bottom) => {
      const shift = [beyond(left, right, view.x, reachX), beyond(top, bottom, view.y, reachY)];
      if (!least || Math.hypot(...shift) < Math.hypot(...least)) least = shift;
    };
    for (const { x, y } of this.drawing.cards) consider(x, x, y, y);
    for (const { left, right, top, bottom, points } of wires) {
      // A slanting wire fills little of its box, so only its point above or below the centre counts.
      const x = Math.min(Math.max(view.x, left), right), y = top + ((bottom - top) * Math.abs(x - points[0][0])) / (right - left);
      if (right - left < MARGIN) consider(left, right, top, bottom);
      else consider(x, x, y, y);
    }
    if (least) Object.assign(view, { x: view.x + least[0], y: view.y + least[1] });
    this.redraw();
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      draw(this);
    });
  }

  pointAt({ clientX, clientY }) {
    const { left, top, width, height } = this.size, { x, y, scale } = this.view;
    return [x + (clientX - left - width / 2) / scale, y + (clientY - top - height / 2) / scale];
  }

  cardAt(event) {
    const [x, y] = this.pointAt(event), slack = 3 / this.view.scale;
    return this.drawing.cards.find(card => Math.abs(card.x - x) < card.width / 2 + slack && Math.abs(card.y - y) < card.height / 2 + slack);
  }
}
