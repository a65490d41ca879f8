// The sweep's trials and the words for them. A `row` is a trial's place in the results table.
const data = JSON.parse(document.getElementById("data").textContent);
const SPECIAL = { nan: null, inf: Infinity, "-inf": -Infinity };
const numbersIn = (text) =>
  text ? text.split(",").map((item) => (item in SPECIAL ? SPECIAL[item] : Number(item))) : [];
const trials = {
  ...data.trials,
  ...Object.fromEntries(Object.entries(data.numbers).map(([name, text]) => [name, numbersIn(text)])),
};
const allRows = trials.group.map((_, row) => row);

const decoded = (name, row) => trials[name]?.values[trials[name].codes[row]] ?? null;
const rate = (row) => decoded("lr", row);
const outcome = (row) => decoded("outcome", row);
const severity = (row) => data.outcomes.indexOf(outcome(row));
const reason = (row) => decoded("unstable_because", row);
// A column that is empty throughout is not sent.
const value = (name, row) => trials[name]?.[row] ?? null;
const ofGroup = (name, row) => data.groups[name]?.[trials.group[row]] ?? null;
// A run from a log may not name its rate, or may have stopped too early to say anything of it.
const ratedRows = allRows.filter((row) => trials.counts[row] && rate(row) > 0);
const hasSeeds = new Set(trials.seed).size > 1;

const least = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const most = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);
const whole = (x) => x.toLocaleString("en");

function short(x, digits = 3) {
  if (x === null) return "unknown";
  if (!Number.isFinite(x)) return x > 0 ? "∞" : "−∞";
  const rounded = Number(x.toPrecision(digits));
  return x !== 0 && (Math.abs(x) < 1e-4 || Math.abs(x) >= 1e6) ? rounded.toExponential() : String(rounded);
}

// The numbers as text, with enough digits to tell them apart.
function toldApart(numbers) {
  const at = (digits) => numbers.map((x) => short(x, digits));
  return at([3, 4, 5, 6, 8].find((digits) => new Set(at(digits)).size === new Set(numbers).size) ?? 17);
}

// Plotly reads tags in its labels, and does not wrap them.
const literal = (text) => String(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const linesOf = (text, width) => String(text).match(new RegExp(`.{1,${width}}(?:[ ,/_]|$)|.{${width}}`, "gsu")) ?? [""];
const wrapped = (text, width = 40) => linesOf(text, width).map(literal).join("<br>");

function groupBy(rows, keyOf) {
  const groups = new Map();
  for (const row of rows) {
    const key = keyOf(row);
    if (groups.has(key)) groups.get(key).push(row);
    else groups.set(key, [row]);
  }
  return [...groups.values()];
}

// An axis is a swept setting. VARIANT joins an optimizer with its own, as in "adam beta1=0.8".
const SWEPT = Object.keys(data.axes);
const VARIANT = "optimizer and its settings";
const OWN_SETTINGS = SWEPT.filter((axis) => axis.startsWith("optimizer."));
const axes = { ...data.axes };

function valueText(axis, code) {
  const text = axes[axis].values[code];
  if (["dataset", "optimizer", VARIANT].includes(axis)) return text;
  // A key of one option, such as Adam's beta1, does not apply to the others.
  return text || !axis.includes(".") ? `${axis.replace(/^optimizer\./, "")}=${text || "none"}` : "";
}

const settingText = (axis, group) => valueText(axis, axes[axis].codes[group]);
const settingsText = (names, group) =>
  names
    .map((axis) => settingText(axis, group))
    .filter(Boolean)
    .join(", ");
if (OWN_SETTINGS.length) {
  const variants = axes.optimizer.codes.map((_, group) => settingsText(["optimizer", ...OWN_SETTINGS], group));
  const codes = new Map([...new Set(variants)].map((name, code) => [name, code]));
  axes[VARIANT] = { values: [...codes.keys()], codes: variants.map((name) => codes.get(name)) };
}
const AXES = Object.keys(axes);
const labels = {
  lr: toldApart(trials.lr.values),
  ...Object.fromEntries(AXES.map((axis) => [axis, axes[axis].values.map((text) => text || "none")])),
};
const codeOf = (axis, row) => (axis === "lr" ? trials.lr.codes[row] : axes[axis].codes[trials.group[row]]);
const labelOf = (axis, row) => labels[axis][codeOf(axis, row)];
const seriesName = (axis, code) => valueText(axis, code) || "none";
const partsOf = (axis) => (axis === VARIANT ? ["optimizer", ...OWN_SETTINGS] : [axis]);
const axesBesides = (...shown) => SWEPT.filter((axis) => !shown.flatMap(partsOf).includes(axis));
const byRate = (rows) => groupBy(rows, rate).sort((a, b) => rate(a[0]) - rate(b[0]));
const byAxis = (rows, axis) =>
  groupBy(rows, (row) => codeOf(axis, row)).sort((a, b) => codeOf(axis, a[0]) - codeOf(axis, b[0]));

// What a chart compares at first: the optimizers, unless there is one, or a number is swept finely.
function findMainAxis() {
  const size = (axis) => labels[axis].length;
  const optimizers = OWN_SETTINGS.length && size(VARIANT) <= 20 ? VARIANT : "optimizer";
  const others = axesBesides(optimizers, "dataset", "iterations").sort((a, b) => size(b) - size(a));
  const isBetter = others.length && (size(optimizers) === 1 || (size("optimizer") <= 3 && size(others[0]) > 8));
  return isBetter ? others[0] : optimizers;
}
const mainAxis = findMainAxis();
// Lines by the optimizer alone would put one that has a swept setting in panels of its own.
const LINE_AXES = mainAxis === VARIANT ? [VARIANT, ...SWEPT.filter((axis) => axis !== "optimizer")] : AXES;

const REASONS = {
  above_start: "ends above its start",
  overshoot: "overshoots on the way",
  past_limit: "past the predicted limit",
};
const EVENTS = { relapse_step: "relapses at", non_finite_step: "first not finite at", nan_step: "NaN at" };
const HELD_OUT = Object.keys(data.numbers).filter((name) => name.startsWith("validation_"));
const heldOutName = (name) => name.replace("validation_", "held-out ");

function verdictText(row) {
  if (trials.stable[row] || severity(row) > data.outcomes.indexOf("plateau")) return outcome(row);
  return `${outcome(row)}, but unstable: ${REASONS[reason(row)] ?? "above its start, or past the limit"}`;
}

// Names one trial, in a tooltip.
function trialName(row) {
  const settings = settingsText(
    SWEPT.filter((axis) => axis === "optimizer" || labels[axis].length > 1),
    trials.group[row],
  );
  const own = [rate(row) === null ? "" : `lr ${short(rate(row), 6)}`, hasSeeds ? `seed ${trials.seed[row]}` : ""];
  return [wrapped(decoded("run_name", row) ?? ""), wrapped(settings), own.filter(Boolean).join(", ")]
    .filter(Boolean)
    .join("<br>");
}

// A trial's numbers, as the lines of a tooltip.
function trialLines(row) {
  const [start, end, peak, gap] = ["start_loss", "final_loss", "peak_loss", "gap"].map((name) => value(name, row));
  const lines = [trialName(row), `<b>${verdictText(row)}</b>`];
  const status = decoded("run_status", row);
  if (![null, "finished", "unknown"].includes(status)) lines.push(`the run's status: ${status}`);
  if (start !== null) lines.push(`loss from ${short(start, 6)} to ${end === null ? "NaN" : short(end, 6)}`);
  if (Number.isFinite(gap)) lines.push(`gap ${short(gap)} (relative height above the floor)`);
  if (peak > Math.max(start, end)) lines.push(`highest loss ${short(peak, 6)}`);
  if (value("spikes", row)) lines.push(`spikes: ${whole(value("spikes", row))}`);
  if (value("steps_to_tol", row) !== null) lines.push(`converges at step ${whole(value("steps_to_tol", row))}`);
  for (const [name, text] of Object.entries(EVENTS)) {
    if (value(name, row) !== null) lines.push(`${text} step ${whole(value(name, row))}`);
  }
  for (const name of HELD_OUT) {
    if (value(name, row) !== null) lines.push(`${literal(heldOutName(name))} ${short(value(name, row), 6)}`);
  }
  return lines;
}

// Of one setting's seeds, the one that did worst.
function worstOf(seeds) {
  const rank = (row) => [1 - trials.stable[row], severity(row), value("final_loss", row) ?? Infinity];
  const isWorse = (a, b) =>
    rank(a)
      .map((x, i) => x - rank(b)[i])
      .find(Boolean) > 0;
  return seeds.reduce((worst, row) => (isWorse(row, worst) ? row : worst));
}

// One setting's tooltip: its worst seed, and which seeds failed.
function seedsLines(seeds) {
  const lines = trialLines(worstOf(seeds));
  if (seeds.length === 1) return lines;
  const failed = seeds.filter((row) => !trials.stable[row]).map((row) => trials.seed[row]);
  const which =
    failed.length && failed.length < seeds.length
      ? `; not on ${failed.slice(0, 6).join(", ")}${failed.length > 6 ? ", ..." : ""}`
      : "";
  return [...lines, `the worst of ${seeds.length} seeds; stable on ${seeds.length - failed.length}${which}`];
}
