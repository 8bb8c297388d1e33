// The graph, the panel of fields and the time controls. Names only ever enter the page as text.

const [graph, slider, playButton, componentSelect] = ["graph", "slider", "play", "component"].map(id => document.getElementById(id));
const VIEW_NAMES = { line: "lines", heatmap: "heat map", raster: "raster", image: "image" };
const MAX_LABELLED_NODES = 30;
let frame = 0, cardUpdaters = [], timer = null;

function addElement(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function buildEdgePath([x1, y1], [x2, y2], radius, bend) {
  if (x1 === x2 && y1 === y2) {
    const r = 0.7 * radius;
    return `M${x1 - r},${y1 - r} C${x1 - 3 * r},${y1 - 5 * r} ${x1 + 3 * r},${y1 - 5 * r} ${x1 + r},${y1 - r - 2}`;
  }
  const cx = (x1 + x2) / 2 - bend * (y2 - y1), cy = (y1 + y2) / 2 + bend * (x2 - x1);
  const getBoundaryPoint = (x, y, gap) => {
    const distance = Math.hypot(cx - x, cy - y);
    return `${x + (cx - x) * gap / distance},${y + (cy - y) * gap / distance}`;
  };
  return `M${getBoundaryPoint(x1, y1, radius)} Q${cx},${cy} ${getBoundaryPoint(x2, y2, radius + 3)}`;
}

function drawGraph() {
  const count = data.nodes.length, isDense = count > MAX_LABELLED_NODES, padding = isDense ? 14 : 62;
  const isFlat = data.positions.every(([, y]) => y === data.positions[0][1]);
  const width = 480, height = isFlat ? 220 : isDense ? 480 : 420;
  const points = data.positions.map(([x, y]) => [padding + x * (width - 2 * padding), padding + y * (height - 2 * padding)]);
  const radius = isDense ? Math.min(9, 150 / Math.sqrt(count)) : count > 12 ? 11 : 16;
  graph.setAttribute("viewBox", `0 0 ${width} ${height}`);
  graph.classList.toggle("dense", isDense);
  if (isDense) {
    addElement(graph, "path", { class: "edge", d: data.edges.map(([u, v]) => `M${points[u]} L${points[v]}`).join("") });
    // One shared outline behind all nodes: where nodes overlap, as on a long ring, separate ones would hide the colours.
    addElement(graph, "path", { class: "outline", d: points.map(point => `M${point}h0`).join(""), "stroke-width": 2 * radius + 1 });
  } else {
    ["#33475b", "#c8571b"].forEach((fill, delayed) => {
      const shape = { viewBox: "0 0 10 10", refX: 9, refY: 5, markerWidth: 7, markerHeight: 7, orient: "auto" };
      addElement(addElement(graph, "marker", { id: `arrow${delayed}`, ...shape }), "path", { d: "M0,0 L10,5 L0,10 z", fill });
    });
    for (const [u, v, delayed] of data.edges) {
      const [[x1, y1], [x2, y2]] = [points[u], points[v]];
      const crossesNode = y1 === y2 && points.some(([x, y]) => y === y1 && (x - x1) * (x - x2) < 0);
      const hasReverse = data.edges.some(([a, b, d]) => a === v && b === u && d === delayed);
      const hasParallel = hasReverse || data.edges.some(([a, b, d]) => d !== delayed && (a === u ? b === v : a === v && b === u));
      const bend = delayed && (crossesNode || hasParallel) ? 0.3 : crossesNode || hasReverse ? -0.2 : 0;
      const d = buildEdgePath(points[u], points[v], radius, bend);
      addElement(graph, "path", { class: delayed ? "edge delayed" : "edge", d, "marker-end": `url(#arrow${delayed})` });
    }
    if (data.edges.some(edge => edge[2])) {
      addElement(graph, "text", { x: 10, y: height - 10, fill: "#c8571b", "font-size": 12 }, "- - - delayed");
    }
  }
  return data.nodes.map((name, i) => {
    const node = addElement(graph, "g", { class: "node", transform: `translate(${points[i]})` });
    addElement(node, "circle", { r: radius });
    addElement(node, "title", {}, name);
    if (!isDense) addElement(node, "text", { y: radius + 16 }, name.length > 16 ? name.slice(0, 15) + "…" : name);
    node.addEventListener("click", () => selectComponent(i));
    return node;
  });
}

// Fields with equal names, in components with equal descriptions, share a scale in the graph,
// so that equal colours mean equal values.
function computeGraphScales() {
  const scales = new Map();
  return data.nodes.map((_, i) => {
    const { description, fields: [field] } = data.components[i];
    if (!field) return null;
    const key = description + field.name;
    if (!scales.has(key)) scales.set(key, { ...field.scale });
    const scale = scales.get(key);
    scale.low = Math.min(scale.low, field.scale.low);
    scale.high = Math.max(scale.high, field.scale.high);
    if (field.scale.colours !== "Blues") scale.colours = field.scale.colours;
    if (scale.colours !== "Blues") scale.low = -scale.high;
    return scale;
  });
}

function addCard(field) {
  const card = addElement(document.getElementById("fields"), "div", { class: "field" });
  const heading = addElement(card, "div", { class: "heading" });
  addElement(heading, "h2", {}, field.name + (field.shape.length ? ` [${field.shape.join(" × ")}]` : ""));
  const buttons = Object.keys(field.size > 1 ? VIEWS : {}).map(view => {
    const button = addElement(heading, "button", { "data-view": view }, VIEW_NAMES[view]);
    button.addEventListener("click", () => {
      field.view = view;
      drawView();
      updateCard();
    });
    return button;
  });
  const plot = addElement(card, "div", { class: "plot" }), canvas = addElement(plot, "canvas");
  const cursor = addElement(plot, "div", { class: "cursor", style: `top:${MARGIN.top}px;bottom:${MARGIN.bottom}px` });
  const readout = addElement(card, "div", { class: "values" }), caption = addElement(card, "p", { class: "aside" });
  const getPlotWidth = () => canvas.clientWidth - MARGIN.left - MARGIN.right;
  if (field.indices) {
    const counts = [field.indices.length, field.size].map(n => n.toLocaleString("en"));
    addElement(card, "p", { class: "note" }, `Subsampled to ${counts[0]} of ${counts[1]} elements.`);
  }
  canvas.addEventListener("click", event => {
    if (field.view !== "image") seekFrame(findNearestFrame((event.offsetX - MARGIN.left) / getPlotWidth()));
  });

  function drawView() {
    for (const button of buttons) button.setAttribute("aria-pressed", button.dataset.view === field.view);
    caption.textContent = VIEWS[field.view](canvas, field, frame);
    cursor.hidden = field.view === "image";
  }

  function updateCard() {
    if (field.view === "image") drawView();
    cursor.style.left = `${MARGIN.left + getPlotWidth() * getAxisPosition(frame)}px`;
    const row = getRow(field, frame), formatLabel = i => (field.size > 1 ? `[${field.indices?.[i] ?? i}]=` : "");
    const listed = [...row.keys()].filter(i => field.view !== "raster" || row[i] > 0);
    const text = listed.slice(0, 8).map(i => formatLabel(i) + formatNumber(row[i])).join("   ");
    readout.textContent = text + (listed.length > 8 ? "   …" : "") || "none";
  }

  drawView();
  return updateCard;
}

function selectComponent(index) {
  const component = data.components[index];
  componentSelect.value = index;
  nodes.forEach((node, i) => node.classList.toggle("selected", i === index));
  if (index < nodes.length) graph.append(nodes[index]); // In front of its neighbours.
  const emptyNote = component.fields.length ? [] : ["None of its fields was recorded."];
  document.getElementById("about").textContent = [component.description, ...component.connections, ...emptyNote].join("\n");
  document.getElementById("fields").replaceChildren();
  cardUpdaters = component.fields.map(addCard);
  seekFrame(frame);
}

function seekFrame(targetFrame) {
  slider.value = frame = Math.max(0, Math.min(frameCount - 1, targetFrame));
  document.getElementById("tick").textContent = `tick ${data.ticks[frame].toLocaleString("en")}`;
  for (const updateCard of cardUpdaters) updateCard();
  nodes.forEach((node, i) => {
    if (!scales[i]) return;
    const row = getRow(data.components[i].fields[0], frame);
    node.firstChild.style.fill = `rgb(${getColour(scales[i], row.reduce((sum, value) => sum + value, 0) / row.length)})`;
  });
}

function setPlaying(isPlaying) {
  clearInterval(timer);
  timer = null;
  playButton.textContent = isPlaying ? "Pause" : "Play";
  if (!isPlaying) return;
  if (frame === frameCount - 1) seekFrame(0);
  const stride = Math.ceil(frameCount / 500); // Any recording plays in at most about twenty seconds.
  timer = setInterval(() => {
    seekFrame(frame + stride);
    if (frame === frameCount - 1) setPlaying(false);
  }, Math.max(40, Math.min(500, 6000 / frameCount)));
}

const nodes = drawGraph(), scales = computeGraphScales();
data.components.forEach(({ name }, i) => addElement(componentSelect, "option", { value: i }, name || "(quantities)"));
slider.max = frameCount - 1;
slider.addEventListener("input", () => seekFrame(Number(slider.value)));
componentSelect.addEventListener("change", () => selectComponent(Number(componentSelect.value)));
playButton.addEventListener("click", () => setPlaying(timer === null));
window.addEventListener("resize", () => selectComponent(Number(componentSelect.value)));
document.addEventListener("keydown", event => {
  const stride = event.shiftKey ? 10 : 1;
  const targetFrame = { ArrowLeft: frame - stride, ArrowRight: frame + stride, Home: 0, End: frameCount - 1 }[event.key];
  if (event.altKey || event.ctrlKey || event.metaKey || (targetFrame === undefined && event.key !== " ")) return;
  if (event.key === " " && event.target.matches?.("button, select")) return;
  event.preventDefault();
  setPlaying(targetFrame === undefined && timer === null);
  if (targetFrame !== undefined) seekFrame(targetFrame);
});
const firstImageIndex = data.components.findIndex(({ fields }) => fields[0]?.view === "image");
const firstRecordedIndex = data.components.findIndex(({ fields }) => fields.length);
selectComponent(firstImageIndex >= 0 ? firstImageIndex : Math.max(0, firstRecordedIndex));
