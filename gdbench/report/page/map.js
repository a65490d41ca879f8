// The stability map: blue is stable, and the warmer and darker, the worse.
const SHADES = [
  ["converged", "#0072b2"],
  ["slow", "#a6d4f2"],
  ["plateau", "#56b4e9"],
  ["oscillating", "#f0d442"],
  ["relapsed", "#e69f00"],
  ["collapsed", "#6b4c9a"],
  ["diverging", "#d55e00"],
  ["non_finite", "#8c2d1e"],
  ["error", "#777777"],
  ["above its start, or past the limit", "#f3c6a5"],
  ["stable on some seeds", "#cc79a7"],
];
const MARKS = [
  ["lr_limit", "predicted limit", "line-ns", "┃"],
  ["lr_guide", "2 / sharpness, a guide", "circle-open", "○"],
  ["edge_lr", "edge found by search", "triangle-up", "▲"],
  ["recommended_lr", "recommended", "star", "★"],
];

function shadeOf(seeds) {
  const stable = seeds.filter((row) => trials.stable[row]).length;
  const worst = Math.max(...seeds.map((row) => trials.outcome[row]));
  if (stable && stable < seeds.length) return 10;
  return !stable && worst < 3 ? 9 : worst;
}

// Cells meet halfway between their positions.
function borders(positions) {
  const inner = positions.slice(1).map((position, i) => (position + positions[i]) / 2);
  const half = inner.length ? Math.min(0.5, (positions.at(-1) - positions[0]) / inner.length / 2) : 0.15;
  return [positions[0] - half, ...inner, positions.at(-1) + half];
}

function rateTicks(low, high) {
  const marks = high - low < 2.5 ? [1, 2, 5] : [1];
  const stride = Math.ceil((high - low) / 8);
  const rates = [];
  for (let decade = Math.floor(low); decade <= high; decade++) {
    if (decade % stride === 0) rates.push(...marks.map((mark) => mark * 10 ** decade));
  }
  return { tickvals: rates.map(Math.log10), ticktext: rates.map(short) };
}

function markTraces(lines, joined) {
  return MARKS.map(([name, label, symbol]) => {
    const marked = lines.map((line, y) => [ofGroup(name, line[0]), y, line[0]]).filter(([value]) => value);
    const isLimit = name === "lr_limit";
    return {
      x: marked.map(([value]) => Math.log10(value)),
      y: marked.map(([, y]) => y),
      text: marked.map(([value, , row]) => `${label} ${short(value)}${isLimit ? ` (${ofGroup("lr_limit_kind", row)})` : ""}`),
      hoverinfo: "text",
      mode: isLimit && joined ? "lines" : "markers",
      line: { color: "#000", width: 2.5 },
      marker: { symbol, size: isLimit ? 23 : joined ? 8 : 11, color: name === "lr_guide" ? "#000" : "#fff", line: { color: "#000", width: isLimit ? 3 : 1 } },
    };
  });
}

function drawMap(section, rows, title, across, down) {
  const position = (row) => (across === "lr" ? Math.log10(rate(row)) : codeOf(across, row));
  const lines = byAxis(rows, down);
  const cells = lines.map((line) => groupBy(line, position).sort((a, b) => position(a[0]) - position(b[0])));
  const ends = cells.map((line) => borders(line.map((seeds) => position(seeds[0]))));
  const x = [...new Set(ends.flat())].sort((a, b) => a - b);
  const z = [];
  const text = [];
  cells.forEach((line, y) => {
    const shades = line.map(shadeOf);
    const details = line.map((seeds) => {
      const worst = seeds.reduce((a, b) => (trials.outcome[b] > trials.outcome[a] ? b : a));
      const share = seeds.length > 1 ? `<br>stable on ${seeds.filter((row) => trials.stable[row]).length} of ${seeds.length} seeds` : "";
      return `${literal(labelOf(down, worst))}<br>${describe(worst)}${share}`;
    });
    let cell = -1;
    const indices = x.slice(0, -1).map((left) => {
      while (left >= ends[y][cell + 1]) cell++;
      return cell;
    });
    z.push(indices.map((index) => shades[index] ?? null));
    text.push(indices.map((index) => details[index] ?? ""));
  });
  const colorscale = SHADES.flatMap(([, colour], i) => [[i / SHADES.length, colour], [(i + 1) / SHADES.length, colour]]);
  const fine = lines.length > 17;
  const y = [...lines.map((_, index) => index - 0.5), lines.length - 0.5];
  const map = { type: "heatmap", x, y, z, text, colorscale, zmin: -0.5, zmax: SHADES.length - 0.5, showscale: false, hoverinfo: "text", hoverongaps: false, ygap: fine ? 0 : 3 };
  const named = (axis, groups) => {
    const shown = groups.map((group, index) => [group[0], index]).filter((_, index) => index % Math.ceil(groups.length / 20) === 0);
    return { tickvals: shown.map(([row, index]) => (axis === down ? index : position(row))), ticktext: shown.map(([row]) => literal(labelOf(axis, row))) };
  };
  const ticks = across === "lr" ? rateTicks(x[0], x.at(-1)) : named(across, byAxis(rows, across));
  // A wide cell would pass for a range of rates, so a dot shows the one that was tried.
  const tried = cells.flatMap((line, y) => (line.length < 15 ? line.map((seeds) => [position(seeds[0]), y]) : []));
  const dots = { x: tried.map(([at]) => at), y: tried.map(([, y]) => y), mode: "markers", marker: { size: 4, color: "#fff" }, hoverinfo: "skip" };
  const numeric = down !== "optimizer" && lines.length > 4;
  plot(section.panels, title, [map, dots, ...(across === "lr" ? markTraces(lines, numeric && fine) : [])], {
    height: 70 + Math.min(460, lines.length * (fine ? 18 : 30)),
    xaxis: { title: { text: across === "lr" ? "learning rate" : literal(across) }, ...ticks },
    yaxis: { ...named(down, lines), title: { text: down === "optimizer" ? "" : literal(down) }, range: [lines.length - 0.5, -0.5], showgrid: false },
  });
}

new Section("map", (section) => {
  const across = section.axisMenu("across", ["lr", ...AXES], "lr");
  const others = [...AXES, "lr"].filter((axis) => axis !== across);
  const down = section.axisMenu("down", others, others.includes(mainAxis) ? mainAxis : "lr");
  const present = new Set(groupBy(allRows, (row) => `${trials.group[row]} ${trials.lr.codes[row]}`).map(shadeOf));
  SHADES.forEach(([name, colour], index) => present.has(index) && section.key(name, colour));
  for (const [name, label, , symbol] of MARKS) {
    if (across === "lr" && data.groups[name].some(Boolean)) section.key(label, "#000", symbol);
  }
  const rest = others.filter((axis) => axis !== down);
  section.facets(allRows, rest, 10, (rows, title) => drawMap(section, rows, title, across, down));
});
