// The pointer, the keyboard and the controls.

const KEY_HELP = [
  ["/", "search; Enter for the next match"], ["j  k", "next and previous layer"], ["e  u", "enter and leave a subgraph"],
  ["+  −  0", "zoom and fit; also Ctrl and scroll"], ["arrows", "move; also drag or scroll"], ["c", "next colouring"],
  ["t", "table of layers"], ["i", "IR ops or the file's operators"], ["o", "the other model"], ["Esc", "this summary"],
];

function listenToPane(pane) {
  const { svg } = pane, pointers = new Map();
  const spread = () => {
    const [a, b] = pointers.values();
    return Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
  };
  let travelled = 0;
  svg.onpointerdown = event => {
    svg.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    travelled = 0;
  };
  svg.onpointermove = event => {
    const last = pointers.get(event.pointerId);
    if (!last) return;
    const before = pointers.size === 2 && spread(), dx = last.clientX - event.clientX, dy = last.clientY - event.clientY;
    pointers.set(event.pointerId, event);
    travelled += Math.hypot(dx, dy);
    if (before) pane.zoom(spread() / before, pane.pointAt(event));
    else pane.pan(dx, dy);
  };
  svg.onpointerup = svg.onpointercancel = event => {
    if (!pointers.delete(event.pointerId) || travelled > 4) return;
    const card = pane.cardAt(event);
    if (card && pane.view.scale < FAR) goTo(card);
    else choose(card, pane);
  };
  svg.addEventListener("wheel", event => {
    event.preventDefault();
    const unit = event.deltaMode ? 20 : 1;
    if (event.ctrlKey || event.metaKey) pane.zoom(Math.exp(-Math.max(-40, Math.min(event.deltaY * unit, 40)) / 100), pane.pointAt(event));
    else pane.pan(event.deltaX * unit, event.deltaY * unit);
  }, { passive: false });
  pane.scroll.oninput = () => {
    const y = pane.scroll.value * pane.drawing.bounds.bottom;
    const nearest = pane.drawing.cards.reduce((a, b) => (Math.abs(b.y - y) < Math.abs(a.y - y) ? b : a), pane.drawing.cards[0]);
    const isAside = nearest && Math.abs(nearest.x - pane.view.x) * pane.view.scale > pane.size.width / 2 - MARGIN;
    pane.move({ y, x: isAside ? nearest.x : pane.view.x }, pane.drawing.wires);
  };
  pane.graphs.onchange = () => enter(pane.model.graphs[pane.graphs.selectedIndex]);
  pane.up.onclick = () => leave(pane);
}

function toOtherModel() {
  const other = state.panes.find(pane => pane !== state.pane);
  if (other) choose(other.linked.at(-1), other);
}

function listen() {
  const zoom = factor => () => state.pane.zoom(factor), pan = (dx, dy) => () => state.pane.pan(dx, dy);
  const keys = new Map(Object.entries({
    "/": () => ($("search").focus(), $("search").select()),
    "+": zoom(1.5), "=": zoom(1.5), "-": zoom(1 / 1.5), 0: () => state.pane.fit(),
    ArrowUp: pan(0, -80), ArrowDown: pan(0, 80), ArrowLeft: pan(-80, 0), ArrowRight: pan(80, 0),
    j: () => stepThroughCards(1), k: () => stepThroughCards(-1), o: toOtherModel,
    e: () => state.chosen?.subgraphs?.length && enter(state.chosen.subgraphs.at(-1), state.chosen.main),
    u: () => leave(state.pane), t: () => showTable(), i: () => showLevel(!state.showIR),
    c: () => colourBy(($("colour").selectedIndex + 1) % $("colour").length),
    Enter: event => state.found.length && goToMatch(state.match + (event.shiftKey ? -1 : 1)),
    Escape: ({ target }) => (target === $("search") ? target.blur() : choose(null)),
  }));
  // A control keeps only the keys that it needs itself.
  const isForControl = ({ target, key }) => {
    if (target === $("search")) return key !== "Enter" && key !== "Escape";
    if (key === "Enter") return target.matches("button, summary, select");
    return key.startsWith("Arrow") && target.matches("select");
  };
  window.onkeydown = event => {
    if (event.ctrlKey || event.metaKey || event.altKey || !keys.has(event.key) || isForControl(event)) return;
    event.preventDefault();
    keys.get(event.key)(event);
  };
  for (const [id, key] of Object.entries({ in: "+", out: "-", fit: "0", list: "t" })) $(id).onclick = keys.get(key);
  $("search").oninput = () => searchFor($("search").value);
  $("colour").onchange = () => colourBy($("colour").selectedIndex);
  $("level").onchange = () => showLevel($("level").selectedIndex === 1);
  window.onresize = () => state.panes.forEach(pane => pane.move({}));
  window.onpopstate = event => event.state && restore(event.state);
  state.panes.forEach(listenToPane);
}
