// The four views of a field, each drawn on a canvas.

const data = JSON.parse(document.getElementById("data").textContent);
const frameCount = data.ticks.length;
const MARGIN = { left: 64, right: 14, top: 8, bottom: 24 };
const LINE_COLOURS = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf"];
const NON_FINITE_COLOUR = [255, 0, 255];

// Decoded on first use, so that a page with many fields opens quickly.
function getValues(field) {
  if (!field.values) {
    const text = atob(field.data), bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    field.values = new window[field.type + "Array"](bytes.buffer);
    field.width = field.values.length / frameCount;
  }
  return field.values;
}

function getRow(field, frame) {
  return getValues(field).subarray(frame * field.width, (frame + 1) * field.width);
}

function getColour({ colours, low, high }, value) {
  if (!Number.isFinite(value)) return NON_FINITE_COLOUR;
  const offset = 3 * Math.max(0, Math.min(255, Math.round(255 * (value / 2 - low / 2) / (high / 2 - low / 2))));
  const palette = data.palettes[colours];
  return [palette[offset], palette[offset + 1], palette[offset + 2]];
}

function formatNumber(value) {
  if (!Number.isFinite(value) || (Number.isInteger(value) && Math.abs(value) < 1e15)) return String(value);
  const magnitude = Math.abs(value);
  return magnitude >= 1e6 || magnitude < 1e-3 ? value.toExponential(2) : String(Number(value.toPrecision(4)));
}

// The position of a frame on the time axis, from 0 to 1.
function getAxisPosition(frame) {
  const first = data.ticks[0], last = data.ticks[frameCount - 1];
  return (data.ticks[frame] - first + 0.5) / (last - first + 1);
}

function findNearestFrame(fraction) {
  let frame = 0;
  while (frame + 1 < frameCount && getAxisPosition(frame) + getAxisPosition(frame + 1) < 2 * fraction) frame++;
  return frame;
}

function prepareCanvas(canvas, height) {
  const width = canvas.clientWidth, ratio = window.devicePixelRatio;
  canvas.width = width * ratio;
  canvas.height = height * ratio;
  const context = canvas.getContext("2d");
  context.scale(ratio, ratio);
  context.font = "11px system-ui, sans-serif";
  context.imageSmoothingEnabled = false;
  return { context, width, plotWidth: width - MARGIN.left - MARGIN.right, plotHeight: height - MARGIN.top - MARGIN.bottom };
}

function drawAxes({ context, plotWidth, plotHeight }, bottom, top) {
  context.strokeStyle = "#b8c4d0";
  context.lineWidth = 1;
  context.strokeRect(MARGIN.left - 0.5, MARGIN.top - 0.5, plotWidth + 1, plotHeight + 1);
  context.fillStyle = "#52606d";
  context.textAlign = "right";
  context.fillText(top, MARGIN.left - 5, MARGIN.top + 9);
  context.fillText(bottom, MARGIN.left - 5, MARGIN.top + plotHeight);
  const baseline = MARGIN.top + plotHeight + 15;
  context.fillText(data.ticks[frameCount - 1].toLocaleString("en"), MARGIN.left + plotWidth, baseline);
  context.textAlign = "left";
  context.fillText(data.ticks[0].toLocaleString("en"), MARGIN.left, baseline);
  context.textAlign = "center";
  context.fillText("tick", MARGIN.left + plotWidth / 2, baseline);
}

function paintPixels(context, columns, rows, getPixelColour, ...box) {
  const imageData = new ImageData(columns, rows), bufferCanvas = document.createElement("canvas");
  for (let x = 0; x < columns; x++) {
    for (let y = 0; y < rows; y++) {
      const colour = getPixelColour(x, y), offset = 4 * (y * columns + x);
      if (colour) imageData.data.set([colour[0], colour[1], colour[2], 255], offset);
    }
  }
  Object.assign(bufferCanvas, { width: columns, height: rows }).getContext("2d").putImageData(imageData, 0, 0);
  context.drawImage(bufferCanvas, ...box);
}

function formatLegend({ scale }) {
  const [low, high] = scale.colours === "Blues" ? ["white", "dark blue"] : ["blue", "red"];
  return `From ${formatNumber(scale.low)} (${low}) to ${formatNumber(scale.high)} (${high}).`;
}

// Elements against time. A pixel that covers several values shows the one with the largest `getPriority`.
// Returns whether any pixel does.
function drawGrid(canvas, field, getPriority, getValueColour) {
  const area = prepareCanvas(canvas, 200), values = getValues(field), n = field.width;
  const columns = Math.round(area.plotWidth), rows = Math.min(n, area.plotHeight);
  const startFrames = Array.from({ length: columns + 1 }, (_, x) => findNearestFrame(x / columns));
  paintPixels(area.context, columns, rows, (x, y) => {
    const start = Math.floor((rows - 1 - y) * n / rows), stop = Math.floor((rows - y) * n / rows);
    const end = x + 1 === columns ? frameCount : Math.max(startFrames[x + 1], startFrames[x] + 1);
    let selected = values[startFrames[x] * n + start];
    for (let frame = startFrames[x]; frame < end; frame++) {
      for (let i = frame * n + start; i < frame * n + stop; i++) {
        if (Number.isNaN(values[i]) || getPriority(values[i]) > getPriority(selected)) selected = values[i];
      }
    }
    return getValueColour(selected);
  }, MARGIN.left, MARGIN.top, area.plotWidth, area.plotHeight);
  drawAxes(area, "0", String(field.size - 1));
  return rows < n || columns < frameCount;
}

// Each view draws on the canvas and returns its caption.
const VIEWS = {
  line(canvas, field) {
    const area = prepareCanvas(canvas, 150), { context, plotWidth, plotHeight } = area;
    const values = getValues(field), n = field.width;
    const count = Math.min(n, data.lines);
    const shownIndices = Array.from({ length: count }, (_, k) => Math.round(k * (n - 1) / Math.max(count - 1, 1)));
    let low = Infinity, high = -Infinity;
    for (const i of shownIndices) {
      for (let offset = i; offset < values.length; offset += n) {
        if (Number.isFinite(values[offset])) [low, high] = [Math.min(low, values[offset]), Math.max(high, values[offset])];
      }
    }
    if (!(low < high)) [low, high] = low === high ? [low - 1, high + 1] : [0, 1];
    shownIndices.forEach((i, k) => {
      context.beginPath();
      let isConnected = false;
      for (let frame = 0; frame < frameCount; frame++) {
        const value = values[frame * n + i], fraction = (high / 2 - value / 2) / (high / 2 - low / 2 || 1);
        const x = MARGIN.left + plotWidth * getAxisPosition(frame), y = MARGIN.top + 2 + (plotHeight - 4) * fraction;
        if (Number.isFinite(value)) {
          if (!isConnected) context.moveTo(x - 1, y);
          context.lineTo(x, y);
        }
        isConnected = Number.isFinite(value);
      }
      Object.assign(context, { strokeStyle: LINE_COLOURS[k % LINE_COLOURS.length], lineWidth: 1.3, lineJoin: "round" }).stroke();
    });
    drawAxes(area, formatNumber(low), formatNumber(high));
    return count < n ? `Lines for ${count} of ${field.size.toLocaleString("en")} elements.` : "";
  },

  heatmap(canvas, field) {
    const isPooled = drawGrid(canvas, field, Math.abs, value => getColour(field.scale, value));
    return formatLegend(field) + (isPooled ? " A pixel shows the largest value that it covers." : "");
  },

  raster(canvas, field) {
    drawGrid(canvas, field, value => value, value => (value > 0 ? [31, 41, 51] : null));
    return "A mark wherever an element is above zero.";
  },

  image(canvas, field, frame) {
    const [count, height, width] = field.imageGrid, row = getRow(field, frame);
    const gridColumns = count <= 5 ? count : Math.ceil(Math.sqrt(count)), gridRows = Math.ceil(count / gridColumns);
    const columns = gridColumns * (width + 1) - 1, rows = gridRows * (height + 1) - 1;
    const zoom = Math.min(canvas.clientWidth / columns, 300 / rows, 40);
    // A matrix with few rows or columns is stretched to a minimum width and height.
    const drawnWidth = Math.max(columns * zoom, Math.min(120, 40 * columns)), drawnHeight = Math.max(rows * zoom, 40);
    const area = prepareCanvas(canvas, Math.ceil(drawnHeight));
    paintPixels(area.context, columns, rows, (x, y) => {
      const imageIndex = Math.floor(y / (height + 1)) * gridColumns + Math.floor(x / (width + 1));
      const i = y % (height + 1), j = x % (width + 1);
      if (i === height || j === width || imageIndex >= count) return null;
      return getColour(field.scale, row[(imageIndex * height + i) * width + j]);
    }, (area.width - drawnWidth) / 2, 0, drawnWidth, drawnHeight);
    return formatLegend(field);
  },
};
