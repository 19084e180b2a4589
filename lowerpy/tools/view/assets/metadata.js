// Reads a model's metadata: plain text, and the names and descriptions in TFLITE_METADATA.

function readMetadata(model) {
  model.facts = [];
  for (const [name, size, encoded] of model.metadata) {
    const bytes = Uint8Array.from(atob(encoded), character => character.charCodeAt(0));
    const text = new TextDecoder().decode(bytes).replace(/\0+$/, "");
    const isText = text && !/[\0-\x08\x0e-\x1f\ufffd]/.test(text);
    model.facts.push([name, isText ? text.slice(0, 2000) + (text.length > 2000 ? "…" : "") : bytesText(size)]);
    try {
      if (name === "TFLITE_METADATA" && bytes.length === size) readDescriptions(model, bytes);
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      model.facts.push([name, "damaged"]);
    }
  }
}

// The numbers are slots of TFLite's metadata schema.
function readDescriptions(model, bytes) {
  const view = new DataView(bytes.buffer), follow = at => at + view.getUint32(at, true);
  const field = (table, slot) => {
    const vtable = table - view.getInt32(table, true), entry = 4 + 2 * slot;
    const offset = entry < view.getUint16(vtable, true) && view.getUint16(vtable + entry, true);
    return offset && follow(table + offset);
  };
  const length = vector => (vector ? Math.min(view.getUint32(vector, true), bytes.length) : 0);
  const text = (table, slot) => {
    const at = field(table, slot);
    return new TextDecoder().decode(bytes.subarray(at + 4, at + 4 + length(at)));
  };
  const tables = (table, slot) => {
    const at = field(table, slot);
    return Array.from({ length: length(at) }, (_, index) => follow(at + 4 + 4 * index));
  };
  const root = follow(0), [subgraph] = tables(root, 3), [main] = model.graphs;
  for (const [name, slot] of Object.entries({ name: 0, description: 1, version: 2, author: 4, license: 5 })) {
    if (text(root, slot)) model.facts.push([name, text(root, slot)]);
  }
  for (const [ends, slot] of subgraph ? [[main.inputs, 2], [main.outputs, 3]] : []) {
    const entries = tables(subgraph, slot);
    if (entries.length !== ends.length) continue;
    entries.forEach((entry, at) => (ends[at].about = [text(entry, 0), text(entry, 1)].filter(Boolean).join(": ")));
  }
}
