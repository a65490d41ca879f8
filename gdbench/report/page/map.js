// The stability map: blue is stable, and the warmer and darker, the worse.
const UNEXPLAINED = "above its start, or past the limit";
const SOME_SEEDS = "stable on some seeds";
const SHADES = {
  converged: ["#0072b2", "Stable. The loss came down to its target, and stayed there."],
  slow: ["#a6d4f2", "Stable. The run needs more steps, or a higher rate."],
  plateau: ["#56b4e9", "Stable. The loss levelled off above its target."],
  [SOME_SEEDS]: ["#cc79a7", "Whether it holds depends on the seed."],
  [REASONS.past_limit]: ["#ddd3ab", "It has not failed yet, but theory says that a longer run must."],
  [REASONS.above_start]: ["#f3c6a5", "Training made the loss worse."],
  [REASONS.overshoot]: ["#b9905f", "The loss soared far above its start before it came back."],
  [UNEXPLAINED]: ["#f3c6a5", "Training made the loss worse, or theory says that a longer run must fail."],
  oscillating: ["#f0d442", "The loss keeps going up and down."],
  relapsed: ["#e69f00", "The loss came down, and then burst up again."],
  collapsed: ["#7d5bb0", "The model can no longer learn, and does about as badly as a constant prediction, or worse."],
  diverging: ["#d55e00", "The loss keeps growing."],
  non_finite: ["#9c2f1f", "The loss or the weights became infinite or NaN (not a number)."],
  error: ["#777777", "The code crashed."],
};
const SHADE_NAMES = Object.keys(SHADES);
const OUTLINED = { color: "#fff", size: 11, line: { color: "#000", width: 1 } };
const MARKS = {
  lr_limit: {
    label: "predicted limit",
    glyph: "┃",
    marker: { symbol: "line-ns", size: 23 },
    meaning: "The rate up to which theory promises a stable run.",
  },
  lr_guide: {
    label: "guide",
    glyph: "○",
    marker: { ...OUTLINED, symbol: "circle", size: 9 },
    meaning: "2 divided by the loss's sharpest curvature at the start: a hint of the limit, and no promise.",
  },
  edge_lr: {
    label: "edge found by search",
    glyph: "△",
    marker: { ...OUTLINED, symbol: "triangle-up" },
    meaning: "The rate at which runs stopped being stable.",
  },
  recommended_lr: {
    label: "recommended",
    glyph: "☆",
    marker: { ...OUTLINED, symbol: "star" },
    meaning: "The rate to use.",
  },
};
const SPIKY = {
  label: "spikes",
  glyph: "◇",
  marker: { ...OUTLINED, symbol: "diamond", size: 6 },
  meaning: "The loss jumped and recovered in a stable run. Healthy networks do that too.",
};

function shadeOf(seeds) {
  const worst = worstOf(seeds);
  if (trials.stable[worst]) return outcome(worst);
  if (seeds.some((row) => trials.stable[row])) return SOME_SEEDS;
  return severity(worst) > data.outcomes.indexOf("plateau") ? outcome(worst) : (REASONS[reason(worst)] ?? UNEXPLAINED);
}

const isSpiky = (seeds) => seeds.every((row) => trials.stable[row]) && seeds.some((row) => value("spikes", row));
const markerOf = ({ marker }, theme) => ({ line: { color: theme.ink, width: 3 }, ...marker });

// The marks lie over the cells and take no hover, so each cell's tooltip tells of them.
function cellText(seeds) {
  const [row] = seeds;
  const lines = seedsLines(seeds);
  if (ofGroup("recommended_lr", row) === rate(row)) lines.push("☆ the recommended rate");
  for (const name of ["lr_limit", "lr_guide", "edge_lr"].filter((name) => ofGroup(name, row))) {
    const kind = name === "lr_limit" && ofGroup("lr_limit_kind", row);
    lines.push(`${MARKS[name].label} ${short(ofGroup(name, row))}${kind ? ` (${kind.replace("_", " ")})` : ""}`);
  }
  return lines.join("<br>");
}

// Cells meet halfway between their positions.
function borders(positions) {
  const inner = positions.slice(1).map((position, i) => (position + positions[i]) / 2);
  const half = inner.length ? Math.min(0.5, (positions.at(-1) - positions[0]) / inner.length / 2) : 0.15;
  return [positions[0] - half, ...inner, positions.at(-1) + half];
}

function rateTicks(low, high, tried) {
  const marks = high - low < 2 ? [1, 2, 5] : [1];
  const stride = Math.ceil((high - low) / (innerWidth < 600 ? 4 : 7));
  let rates = [];
  for (let decade = Math.floor(low); decade <= high; decade++) {
    if (decade % stride === 0) rates.push(...marks.map((mark) => mark * 10 ** decade));
  }
  rates = rates.filter((lr) => Math.log10(lr) >= low && Math.log10(lr) <= high);
  if (rates.length < 2) rates = [...new Set([least(tried), most(tried)])];
  return { tickvals: rates.map(Math.log10), ticktext: toldApart(rates), tickangle: 0 };
}

function markTraces(lines, isFine, theme) {
  return Object.entries(MARKS).map(([name, mark]) => {
    const marked = lines.map(([row], y) => [ofGroup(name, row), y]).filter(([lr]) => lr);
    return {
      x: marked.map(([lr]) => Math.log10(lr)),
      y: marked.map(([, y]) => y),
      hoverinfo: "skip",
      mode: name === "lr_limit" && isFine ? "lines" : "markers",
      line: { color: theme.ink, width: 2.5 },
      marker: { ...markerOf(mark, theme), ...(isFine && { size: 8 }) },
    };
  });
}

// Each line of the map has rates of its own, so the heatmap has a column between any two borders.
function heatmap(cells, position) {
  const ends = cells.map((line) => borders(line.map(([row]) => position(row))));
  const x = [...new Set(ends.flat())].sort((a, b) => a - b);
  const spread = (describe) =>
    cells.map((line, y) => {
      const described = line.map(describe);
      let cell = -1;
      return x.slice(0, -1).map((left) => {
        while (left >= ends[y][cell + 1]) cell++;
        return described[cell] ?? null;
      });
    });
  const count = SHADE_NAMES.length;
  return {
    type: "heatmap",
    x,
    y: [...cells.keys(), cells.length].map((index) => index - 0.5),
    z: spread((seeds) => SHADE_NAMES.indexOf(shadeOf(seeds))),
    text: spread(cellText),
    colorscale: Object.values(SHADES).flatMap(([colour], i) => [
      [i / count, colour],
      [(i + 1) / count, colour],
    ]),
    zmin: -0.5,
    zmax: count - 0.5,
    showscale: false,
    hoverinfo: "text",
    hoverongaps: false,
  };
}

function mapKeys(cells, across, theme) {
  const present = new Set(cells.map(shadeOf));
  const marks = Object.keys(MARKS)
    .filter((name) => across === "lr" && cells.some(([row]) => ofGroup(name, row)))
    .map((name) => MARKS[name]);
  return [
    ...SHADE_NAMES.filter((label) => present.has(label)).map((label) => ({
      label,
      color: SHADES[label][0],
      meaning: SHADES[label][1],
    })),
    ...[...marks, ...(cells.some(isSpiky) ? [SPIKY] : [])].map((mark) => ({ ...mark, marker: markerOf(mark, theme) })),
  ];
}

function mapFigure(rows, across, down, theme) {
  const position = (row) => (across === "lr" ? Math.log10(rate(row)) : codeOf(across, row));
  const lines = down === "lr" ? byRate(rows) : byAxis(rows, down);
  const cells = lines.map((line) => groupBy(line, position).sort(([a], [b]) => position(a) - position(b)));
  const isFine = lines.length > 20;
  const map = { ...heatmap(cells, position), ygap: isFine ? 0 : 3 };
  const dots = (isMarked, marker) => {
    const places = cells.flatMap((line, y) =>
      line.filter((seeds) => isMarked(seeds, line)).map(([row]) => [position(row), y]),
    );
    return { x: places.map(([x]) => x), y: places.map(([, y]) => y), mode: "markers", marker, hoverinfo: "skip" };
  };
  // A wide cell would pass for a range of rates, so a dot shows the one that was tried.
  const traces = [map, dots((_, line) => line.length < 15, { size: 4, color: "#fff" }), dots(isSpiky, SPIKY.marker)];
  const nameWidth = innerWidth < 600 ? 16 : 28;
  const ticks = (axis, groups, place) => {
    const shown = groups
      .map(([row], index) => [row, index])
      .filter(([, index]) => index % Math.ceil(groups.length / 20) === 0);
    return { tickvals: shown.map(place), ticktext: shown.map(([row]) => wrapped(labelOf(axis, row), nameWidth)) };
  };
  const xTicks =
    across === "lr"
      ? rateTicks(map.x[0], map.x.at(-1), rows.map(rate))
      : ticks(across, byAxis(rows, across), ([row]) => position(row));
  const lineHeight = Math.max(30, 16 * most(lines.map(([row]) => linesOf(labelOf(down, row), nameWidth).length)));
  const isNamed = ["optimizer", "dataset", VARIANT].includes(down);
  return {
    traces: across === "lr" ? [...traces, ...markTraces(lines, isFine, theme)] : traces,
    layout: {
      height: 58 + (isFine ? 460 : Math.max(isNamed ? 66 : 130, lines.length * lineHeight)),
      xaxis: { title: { text: across === "lr" ? "learning rate" : literal(across) }, ...xTicks },
      yaxis: {
        ...ticks(down, lines, ([, index]) => index),
        title: { text: isNamed ? "" : literal(down) },
        range: [lines.length - 0.5, -0.5],
        showgrid: false,
      },
    },
    keys: mapKeys(cells.flat(), across, theme),
  };
}

if (ratedRows.length) {
  const cells = groupBy(ratedRows, (row) => `${trials.group[row]} ${trials.lr.codes[row]}`);
  for (const { label, meaning } of mapKeys(cells, "lr", LIGHT)) {
    const glossary = document.querySelector("#map dl");
    add(glossary, "dt", label);
    add(glossary, "dd", meaning);
  }
  new Section("map", (section) => {
    const across = section.axisMenu("across", ["lr", ...AXES], "lr");
    const others = [...AXES, "lr"].filter((axis) => !partsOf(axis).some((part) => partsOf(across).includes(part)));
    const down = section.axisMenu("down", others, others.includes(mainAxis) ? mainAxis : "lr");
    showKeys(section.legend, mapKeys(cells, across, screenTheme()));
    const rest = [...axesBesides(across, down), ...([across, down].includes("lr") ? [] : ["lr"])];
    section.facets(ratedRows, rest, 10, (rows, title) =>
      plot(section.panels, title, (theme) => mapFigure(rows, across, down, theme)),
    );
  });
}
