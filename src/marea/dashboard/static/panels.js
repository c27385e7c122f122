// The cards, the tables and the chosen job's panel.

import { $, fill, h, sentence } from "./dom.js";
import { UNKNOWN, colour, count, duration, moment, percent, plain, plural, range, roughly, speed, watts } from "./words.js";

const quiet = (words) => h("small", null, words);
const text = (words) => h("bdi", { title: plain(words) }, plain(words));
const cell = (kind, ...children) => h("td", kind ? { class: kind } : null, ...children);
const width = (part) => `${Math.min(100, Math.max(0, part * 100))}%`;
const bar = (part, mark) =>
  h("span", { class: "bar" }, h("i", { style: { width: width(part) } }), mark !== undefined && h("b", { style: { left: width(mark) } }));
const resizable = (job) => job.kind === "malleable" || job.kind === "evolving";

function card(name, figure, ...notes) {
  const note = notes.filter(Boolean).join(" · ");
  fill($(`#card-${name} strong`), figure);
  fill($(`#card-${name} small`), note);
  $(`#card-${name}`).title = note;
}

export function showCards(state) {
  const { cores, gpus, resizes, power } = state;
  const total = ({ held, free, unavailable }) => held + free + unavailable;
  card("cores", `${count(cores.held)} of ${count(total(cores))}`,
    total(cores) ? `${count(cores.free)} free` : "no node is leased",
    cores.unavailable && `${count(cores.unavailable)} unavailable`,
    total(gpus) && `${count(gpus.held)} of ${plural(total(gpus), "GPU")}`,
    ...Object.entries(state.licenses).map(([name, { used, total }]) => `${used} of ${total} ${plain(name)}`));
  $(".meter i").style.width = width(cores.held / (total(cores) || 1));
  $(".meter .off").style.width = width(cores.unavailable / (total(cores) || 1));
  const elastic = state.running.filter((job) => resizable(job) && job.trust !== "refused").length;
  const all = state.running.length === state.running_jobs;
  card("running", plural(state.running_jobs, "job"), elastic > 0 && `${all ? "" : "at least "}${count(elastic)} can be resized`);
  card("waiting", plural(state.waiting_jobs, "job"), state.oldest_submitted && `longest for ${duration(state.time - state.oldest_submitted)}`);
  const { grow = 0, shrink = 0, move = 0 } = resizes;
  card("resizes", count(grow + shrink + move), grow && `${count(grow)} grew`, shrink && `${count(shrink)} shrank`, move && `${count(move)} moved`);
  const cap = power.cap !== null && `cap ${watts(power.cap)}`;
  if (power.measured !== null) card("power", watts(power.measured), `${power.gpus_only ? "GPUs alone, " : ""}measured by ${power.meters.join(" and ")}`, cap);
  else if (power.estimated !== null) card("power", watts(power.estimated), "estimated", cap);
  else card("power", "unknown", power.meters.length ? "waiting for the meter" : "no meter or model");
  fill($("#node-states"), Object.entries(state.nodes).sort().map(([name, nodes]) => `${count(nodes)} ${name}`).join(" · "));
  // The server's own warnings never change, and so stay folded away; a lease's trouble is news.
  const { warnings } = state.server;
  const unfolded = $("#warned").getAttribute("aria-expanded") === "true";
  $("#warned").hidden = !warnings.length;
  fill($("#warned"), plural(warnings.length, "warning"));
  fill($("#warnings"), [...(state.leasing?.troubles ?? []), ...(unfolded ? warnings : [])].map((warning) => h("li", null, sentence(plain(warning)))));
}

function table(name, rows, note, empty) {
  fill($(`#${name} tbody`), rows);
  fill($(`#${name} .note`), note);
  fill($(`#${name} .empty`), sentence(empty));
  $(`#${name} .scroll`).hidden = !rows.length;
  $(`#${name} .empty`).hidden = rows.length > 0;
}

function jobRow(job, chosen, ...cells) {
  const attributes = { key: job.id, tabindex: 0, "data-id": job.id, "aria-current": job.id === chosen };
  return h("tr", attributes, ...cells);
}

function spark(speeds = []) {
  const most = Math.max(...speeds);
  const points = speeds.map((one, at) => `${51 - ((speeds.length - 1 - at) * 50) / Math.max(speeds.length - 1, 10)},${15 - (one / most) * 14}`);
  return h("svg", { class: "spark", viewBox: "0 0 52 16", "aria-hidden": true }, h("polyline", { points: points.join(" ") }));
}

function progress(job, now) {
  const done = job.step / job.total_steps;
  if (job.total_steps) return [bar(done), quiet(job.seconds_left === null ? percent(done) : `~${roughly(job.seconds_left)} left`)];
  if (job.step !== null) return quiet(`step ${count(job.step)}`);
  return quiet(job.time_limit ? `limit in ${roughly(job.started + job.time_limit - now)}` : UNKNOWN);
}

function runningRow(job, state, chosen) {
  const limit = job.time_limit ? `of a limit of ${duration(job.time_limit)}` : "no time limit";
  return jobRow(job, chosen,
    cell("", h("i", { class: "swatch", style: { background: colour(job.label) } }), quiet(job.label), text(job.name)),
    cell("user", text(job.user)),
    cell("ranks", h("b", null, count(job.ranks)),
      job.resizing_to !== null ? h("span", { class: "changing" }, `→ ${count(job.resizing_to)}`) : resizable(job) && quiet(`of ${range(job.min_ranks, job.max_ranks)}`),
      job.trust === "checking" && h("span", { class: "changing" }, "checking")),
    job.step_seconds ? cell("speed", spark(state.speeds[job.id]), h("span", null, speed(1 / job.step_seconds))) : cell("speed", quiet(UNKNOWN)),
    cell("wide", progress(job, state.time)),
    h("td", { class: "number wide", title: limit }, duration(state.time - job.started)));
}

/** A line under a running job whose program has failed the checks. */
function refusalRow(job) {
  return h("tr", { key: `refusal ${job.id}`, class: "refusal" },
    h("td", { colspan: 6 }, h("b", null, "Refused by the checks:"), h("span", null, plain(job.refusal))));
}

function waitingRow(job, state, chosen) {
  const wait = job.expected_start - state.time;
  const start = job.expected_start === null ? [null, quiet("unknown")] : [{ title: moment(job.expected_start) }, wait < 1 ? "now" : `in ~${roughly(wait)}`];
  return jobRow(job, chosen,
    cell("number wide", quiet(count(job.place))),
    cell("", quiet(job.label), text(job.name), job.followers > 0 && quiet(`+${count(job.followers)} more`)),
    cell("user", text(job.user)),
    cell("number", range(job.min_ranks, job.max_ranks)),
    cell("reason", plain(job.reason ?? UNKNOWN)),
    cell("number", h("span", ...start)));
}

/** `matches(label, name, user)` is the search, if one is typed. */
export function showTables(state, matches, chosen) {
  const found = (jobs) => jobs.filter((job) => !matches || matches(job.label, job.name, job.user));
  const users = new Set([...state.running, ...state.waiting, ...state.shares].map(({ user }) => user));
  $("main").classList.toggle("one-user", users.size <= 1);
  const none = "None of the jobs listed here matches.";
  table("running", found(state.running).flatMap((job) => [runningRow(job, state, chosen), ...(job.refusal ? [refusalRow(job)] : [])]),
    state.running.length < state.running_jobs && `${count(state.running.length)} of ${count(state.running_jobs)}: resizable and large jobs first, and your own`,
    state.running_jobs ? none : "No job is running.");
  const listed = state.waiting.reduce((sum, job) => sum + 1 + job.followers, 0);
  const reasons = state.reasons.map(([reason, jobs]) => `${plain(reason)}: ${count(jobs)}`);
  table("waiting", found(state.waiting).map((job) => waitingRow(job, state, chosen)),
    [...reasons, ...(listed < state.waiting_jobs ? ["listed: the first, and your own"] : [])].join(" · "),
    state.waiting_jobs ? none : "No job is waiting.");
  showShares(state);
  showLeases(state.leasing);
}

function showShares({ shares, users }) {
  const most = Math.max(...shares.flatMap(({ usage, share }) => [usage, share])) || 1;
  table("shares", shares.map(({ user, account, usage, share, factor }) =>
    h("tr", { key: `${account} ${user}` },
      cell("", text(user)), cell("wide", text(account)), cell("fill", bar(usage / most, share / most)),
      cell("number", percent(usage)), cell("number", percent(share)), cell("number wide", factor?.toFixed(3) ?? UNKNOWN))),
    shares.length < users && `the heaviest ${shares.length} of ${plural(users, "user")}`,
    "Nobody has used the cluster yet, or this policy keeps no shares.");
}

function showLeases(leasing) {
  $("#leases").hidden = !leasing;
  if (!leasing) return;
  const when = (time, about = "") => (time ? about + moment(time) : UNKNOWN);
  table("leases", leasing.leases.map((lease) =>
    h("tr", { key: lease.name },
      cell("", plain(lease.id ?? UNKNOWN)), cell("wide", text(lease.partition)),
      cell("", lease.for_growth ? `${lease.state} (growth)` : lease.state),
      cell("", text(lease.nodes || `${range(lease.min_nodes, lease.max_nodes)} asked for`)),
      cell("", lease.started ? when(lease.started) : when(lease.expected_start, "~")), cell("", when(lease.ended ?? lease.expires)),
      cell("number wide", lease.node_hours.toFixed(2)), cell("reason", text(lease.reason ?? "")))),
    `${count(leasing.nodes)} of at most ${plural(leasing.max_nodes, "node")} held · ${leasing.node_hours.toFixed(2)}${leasing.max_node_hours === null ? "" : ` of ${leasing.max_node_hours.toLocaleString("en")}`} node-hours spent`,
    "No lease is held. One is asked for when a job needs it.");
}

export function showDetail(state, chosen) {
  $("#detail").hidden = !chosen;
  if (!chosen) return;
  const job = [...state.running, ...state.waiting].find(({ id }) => id === chosen.id);
  fill($("#detail h2"), `${chosen.label} ${plain(chosen.name)}`);
  const facts = [chosen.user, job?.kind, job?.partition && `partition ${job.partition}`, job?.time_limit && `limit ${duration(job.time_limit)}`, job?.started && !job.refusal && job.reason];
  fill($("#detail p"), plain(facts.filter(Boolean).join(" · ")));
  fill($("#detail ul"), (chosen.why ?? ["Asking the server…"]).map((words) => h("li", null, sentence(plain(words)))));
  const speeds = state.about === chosen.id ? Object.entries(state.speed_by_ranks) : [];
  const most = Math.max(...speeds.map(([, one]) => one));
  $("#detail table").hidden = !speeds.length;
  fill($("#detail tbody"), speeds.map(([ranks, one]) =>
    h("tr", { key: ranks }, cell("", plural(Number(ranks), "rank")), cell("fill", bar(one / most)), cell("number", speed(one)))));
}
