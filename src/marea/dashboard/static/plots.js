// The lanes, the strips under them and their common axis, on canvases.

import { $, fill, h } from "./dom.js";
import { clock, colour, count, duration, hosts, moment, plain, plural, watts } from "./words.js";

const TICKS = [5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const FONT = "system-ui, sans-serif";
const LABEL_INK = "#14202c";

let drawn = null;
const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

const scratch = (width, height) => Object.assign(document.createElement("canvas"), { width, height });

function surface(selector, { time, chart }) {
  const canvas = $(`${selector} canvas`);
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  const x = (at) => Math.max(-2, width * (1 - (time - (at ?? time)) / chart.span));
  return { pen, width, height, x };
}

/** `stands(id, label, name, user)` says which jobs stand out; the others fade. */
export function drawPlots(state, stands) {
  drawBands(state.chart);
  const marks = drawLanes(state, stands);
  const power = drawStrips(state);
  drawAxis(state);
  const { shade, outages, bands, known_since } = state.chart;
  const legend = [
    bands.some(([first, last]) => first !== last) ? "Click a group of nodes to look closer" : "One lane for each core",
    marks && "▲ grew, ▼ shrank, ◆ moved or rebalanced",
    shade.length && "grey: jobs too many to draw singly",
    outages.length && `hatched: ${[...new Set(outages.map(([name]) => name))].sort().join(", ")}`,
    known_since > state.time - state.chart.span && `jobs that ended before ${moment(known_since)} are not all shown`,
    power,
  ];
  fill($("#legend"), legend.filter(Boolean).join("  ·  "));
}

function drawBands({ bands, zoomed }) {
  const lanes = bands.length ? bands.at(-1)[3] - bands[0][2] : 0;
  $("#nodes").classList.toggle("grouped", bands.some(([first, last]) => first !== last || first.length > 10));
  $("#lanes").classList.toggle("few", lanes <= 4 && !zoomed);
  fill($("#bands"), bands.map(([first, last, low, high]) => {
    const name = hosts(first, last);
    const roomy = ((high - low) / lanes) * $("#lanes").clientHeight >= 9;
    const title = `${name}: ${plural(high - low, "core")}`;
    const attributes = { title, "data-first": first, "data-last": last, style: { flexGrow: high - low } };
    return h("button", attributes, roomy && name);
  }));
}

function drawLanes(state, stands) {
  const { chart } = state;
  const { pen, width, height, x } = surface("#lanes", state);
  const [top, bottom] = chart.bands.length ? [chart.bands[0][2], chart.bands.at(-1)[3]] : [0, 1];
  const y = (lane) => ((lane - top) / (bottom - top)) * height;
  const snap = (at) => Math.round(at * devicePixelRatio) / devicePixelRatio;
  const place = (start, end, low, high) => {
    const [left, upper] = [snap(x(start)), snap(y(low))];
    return [left, upper, Math.max(snap(x(end)) - left, 1), Math.max(snap(y(high)) - upper, 0.5)];
  };
  pen.fillStyle = theme("idle");
  pen.fillRect(0, 0, width, height);
  drawShade(pen, chart.shade, width, height);
  const outages = chart.outages.map(([name, start, end, low, high]) => ({ name, start, end, rect: place(start, end, low, high) }));
  if (outages.length) pen.fillStyle = hatching(pen);
  for (const { rect } of outages) pen.fillRect(...rect);

  const boxes = chart.boxes.map(([job, start, end, low, high, ranks, before]) => ({ job, start, end, ranks, before, rect: place(start, end, low, high) }));
  const jobs = new Map();
  for (const box of boxes) (jobs.get(box.job) ?? jobs.set(box.job, []).get(box.job)).push(box);
  const alpha = (job) => (stands(job, ...chart.jobs[job]) ? 1 : 0.22);
  pen.strokeStyle = theme("panel");
  pen.lineWidth = 2;
  for (const [job, own] of jobs) {
    // Outlines first and fills over them, which leaves one outline around all of a job's sizes.
    pen.globalAlpha = 1;
    for (const { rect } of own) if (rect[2] > 5 && rect[3] > 5) pen.strokeRect(...rect);
    pen.fillStyle = theme("idle");
    for (const { rect } of own) pen.fillRect(...rect);
    pen.globalAlpha = alpha(job);
    pen.fillStyle = colour(chart.jobs[job][0]);
    for (const { rect } of own) pen.fillRect(...rect);
  }
  pen.globalAlpha = 0.45;
  pen.fillStyle = theme("panel");
  for (const [first, last, low] of chart.bands.slice(1)) pen.fillRect(0, snap(y(low)), first === last ? width : 8, 1);

  pen.fillStyle = LABEL_INK;
  let marks = 0;
  for (const [job, own] of jobs) {
    if (alpha(job) < 1) continue;
    pen.globalAlpha = 1;
    const marked = drawMarks(pen, own);
    marks += marked.size;
    drawName(pen, own, chart.jobs[job], marked);
  }
  if (chart.known_since > state.time - chart.span) {
    pen.globalAlpha = 0.6;
    pen.fillStyle = theme("panel");
    pen.fillRect(0, 0, x(chart.known_since), height);
  }
  drawn = { boxes, outages, chart, time: state.time, y };
  return marks;
}

function drawShade(pen, shade, width, height) {
  if (!shade.length) return;
  const cells = scratch(shade[0].length, shade.length);
  const small = cells.getContext("2d");
  small.fillStyle = theme("shade");
  shade.forEach((row, down) => [...row].forEach((digit, across) => {
    small.globalAlpha = (digit / 9) * 0.7;
    small.fillRect(across, down, 1, 1);
  }));
  pen.drawImage(cells, 0, 0, width, height);
}

function hatching(pen) {
  const tile = scratch(6, 6);
  const small = tile.getContext("2d");
  small.fillStyle = theme("shade");
  small.globalAlpha = 0.6;
  for (let at = 0; at < 6; at++) small.fillRect(at, 5 - at, 1, 1);
  return pen.createPattern(tile, "repeat");
}

/** The new size, at the start of the topmost box after each resize. Returns those boxes. */
function drawMarks(pen, own) {
  const topmost = new Map();
  for (const box of own) {
    if (box.before && box.rect[0] >= 0 && box.rect[3] > 10 && box.rect[1] < (topmost.get(box.start)?.rect[1] ?? Infinity)) topmost.set(box.start, box);
  }
  pen.globalAlpha = 0.3;
  for (const { rect } of topmost.values()) if (rect[2] > 3) pen.fillRect(rect[0], rect[1], 1, Math.min(rect[3], 20));
  pen.globalAlpha = 1;
  pen.font = `11px ${FONT}`;
  const marked = new Set();
  for (const box of topmost.values()) {
    const [left, upper, wide, high] = box.rect;
    const sign = box.ranks > box.before ? "▲" : box.ranks < box.before ? "▼" : "◆";
    const words = [`${sign} ${count(box.ranks)}`, sign].find((one) => pen.measureText(one).width + 5 <= wide);
    if (!words) continue;
    pen.fillText(words, left + 4, upper + Math.min(high / 2, 10) + 0.5);
    marked.add(box);
  }
  return marked;
}

function drawName(pen, own, [label, name], marked) {
  const indent = (box) => (marked.has(box) && box.rect[3] < 34 ? 44 : 5);
  const room = (box) => (box.rect[3] < 12 ? 0 : box.rect[2] - indent(box) - 4);
  const box = own.reduce((best, one) => (room(one) * Math.sqrt(one.rect[3]) > room(best) * Math.sqrt(best.rect[3]) ? one : best));
  if (room(box) < 8) return;
  pen.font = `600 12px ${FONT}`;
  const whole = `${label} ${plain(name)}`;
  const words = [whole, `${whole.slice(0, Math.max(room(box) / 8.5, label.length + 5))}…`, label].find((one) => pen.measureText(one).width <= room(box));
  const [left, upper, , high] = box.rect;
  if (words) pen.fillText(words, left + indent(box), upper + Math.max(high / 2, marked.has(box) && high >= 34 ? 25 : 0) + 0.5);
}

/** Returns the legend's words on power. */
function drawStrips(state) {
  const known = (column) => state.trend.some((point) => point[column] !== null);
  drawStrip("#strip-waiting", state, [{ column: 1, ink: "accent", area: true }], count);
  const lines = [
    { column: 2, ink: "good", area: true, words: "measured (green)" },
    { column: 3, ink: "warn", area: !known(2), dash: [4, 3], words: "estimated (dashed)" },
    { column: 4, ink: "bad", words: "cap (red)" },
  ].filter(({ column }) => known(column));
  $("#strip-power").hidden = !lines.length;
  drawStrip("#strip-power", state, lines, watts);
  return lines.length && `power: ${lines.map(({ words }) => words).join(", ")}`;
}

function drawStrip(selector, state, lines, write) {
  const { pen, width, height, x } = surface(selector, state);
  const most = Math.max(0, ...lines.flatMap(({ column }) => state.trend.map((point) => point[column] ?? 0)));
  const y = (value) => height - 1 - (value / (most || 1)) * (height - 4);
  fill($(`${selector} small`), most > 0 && `max ${write(most)}`);
  // The background covers only the time that was watched: before it, nothing is known.
  const watched = x(state.watched_since);
  pen.fillStyle = theme("idle");
  pen.fillRect(watched, 0, width, height);
  pen.font = `11px ${FONT}`;
  pen.fillStyle = theme("quiet");
  pen.textAlign = "right";
  if (watched > 110) pen.fillText("not recorded", watched - 8, height / 2);
  pen.lineWidth = 1.5;
  for (const { column, ink, area, dash = [] } of lines) {
    pen.strokeStyle = pen.fillStyle = theme(ink);
    pen.setLineDash(dash);
    pen.beginPath();
    state.trend.forEach((point, at) => {
      if (point[column] === null) return;
      const [left, right, level] = [Math.round(x(point[0])), Math.round(x(state.trend[at + 1]?.[0])), y(point[column])];
      pen.globalAlpha = 0.14;
      if (area) pen.fillRect(left, level, right - left, height);
      if ((state.trend[at - 1]?.[column] ?? null) === null) pen.moveTo(left, level);
      pen.lineTo(left, level);
      pen.lineTo(right, level);
    });
    pen.globalAlpha = 1;
    pen.stroke();
  }
}

function drawAxis(state) {
  const { pen, width, x } = surface("#axis", state);
  const { span } = state.chart;
  const step = TICKS.find((one) => (one / span) * width >= 84) ?? TICKS.at(-1);
  const offset = new Date().getTimezoneOffset() * 60;
  pen.font = `11px ${FONT}`;
  pen.fillStyle = theme("quiet");
  pen.textAlign = "center";
  for (let at = Math.ceil((state.time - span - offset) / step) * step + offset; at < state.time; at += step) {
    pen.fillRect(Math.round(x(at)), 0, 1, 4);
    if (x(at) > 26 && x(at) < width - 56) pen.fillText(clock(at, step < 60), x(at), 13);
  }
  pen.textAlign = "right";
  pen.fillText(state.trouble ? "" : "now", width, 13);
}

/** What lies under a pointer's event on the lanes: `{ words, id, label, name }`, or null. */
export function pointedAt({ offsetX, offsetY }) {
  const under = ({ rect: [left, upper, wide, high] }) =>
    offsetX >= left - 1 && offsetX <= left + wide + 1 && offsetY >= upper && offsetY <= upper + high;
  const found = drawn?.boxes.findLast(under) ?? drawn?.outages.find(under);
  if (!found) return null;
  const [first, last] = drawn.chart.bands.findLast(([, , low]) => drawn.y(low) <= offsetY) ?? drawn.chart.bands[0];
  const where = (first === last ? "" : "among ") + hosts(first, last);
  const when = `from ${moment(found.start)}, ${duration((found.end ?? drawn.time) - found.start)}${found.end ? "" : " so far"}`;
  if (found.name) return { words: `${where}: ${found.name}\n${when}` };
  const [label, name, user] = drawn.chart.jobs[found.job];
  const size = plural(found.ranks, "rank") + (found.before ? `, from ${count(found.before)}` : "");
  return { id: found.job, label, name, user, words: `${label} ${plain(name)} (${plain(user)})\n${size}; here ${first === last ? "on " : ""}${where}\n${when}` };
}
