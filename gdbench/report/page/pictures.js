// Problems with two weights: paths over the loss's contours, and the fit over the data.
const pathLine = (path, index) => ({
  ...seriesLine(index),
  ...(path.stable ? { width: 2.5 } : { width: 1.5, dash: "dot" }),
});

function pathTraces(path, index, theme) {
  const line = pathLine(path, index);
  const text = path.steps.map((step) => `${wrapped(path.label)}<br>step ${whole(step)}`);
  const at = (list) => path.marks.map((mark) => list[mark]);
  const marker = {
    color: line.color,
    size: path.marks.map((_, i) => 7 + 2 * i),
    opacity: 1,
    line: { color: theme.paper, width: 1 },
  };
  return [
    { x: path.x, y: path.y, text, mode: "lines", line },
    { x: at(path.x), y: at(path.y), text: at(text), mode: "markers", marker },
  ].map((trace) => ({ ...trace, hoverinfo: "text+x+y", legendgroup: path.label }));
}

function pathsFigure({ x, y, z, names, optimum, paths }, keys, theme) {
  const contours = {
    type: "contour",
    x,
    y,
    z,
    ncontours: 18,
    showscale: false,
    hoverinfo: "skip",
    colorscale: [
      [0, theme.paper],
      [1, theme.shade],
    ],
    line: { color: theme.muted, width: 0.3 },
  };
  // A path that fails can run along a good one, so it goes underneath.
  const ordered = [...paths.entries()].sort(([, a], [, b]) => a.stable - b.stable);
  const traces = [contours, ...ordered.flatMap(([index, path]) => pathTraces(path, index, theme))];
  if (optimum)
    traces.push({
      x: [optimum[0]],
      y: [optimum[1]],
      text: "the lowest loss",
      hoverinfo: "text+x+y",
      mode: "markers",
      marker: { symbol: "star-open", size: 20, color: theme.ink, line: { width: 1.5 } },
    });
  const layout = {
    height: 420,
    xaxis: { title: { text: wrapped(names[0]) }, range: [x[0], x.at(-1)] },
    yaxis: { title: { text: wrapped(names[1]) }, range: [y[0], y.at(-1)] },
  };
  return { traces, layout, keys };
}

function fitsFigure({ points, fit, paths }, keys, theme) {
  const dots = points
    ? [{ ...points, mode: "markers", marker: { color: theme.muted, size: 6, opacity: 0.7 }, hoverinfo: "x+y" }]
    : [];
  const lines = paths.map((path, index) => ({
    x: fit.x,
    y: path.fit,
    mode: "lines",
    line: pathLine(path, index),
    text: wrapped(path.label),
    hoverinfo: "text",
    legendgroup: path.label,
  }));
  const layout = {
    height: 420,
    xaxis: { title: { text: wrapped(fit.names[0]) } },
    yaxis: { title: { text: wrapped(fit.names[1]) }, range: fit.range },
  };
  return { traces: [...dots, ...lines.filter((line) => line.y)], layout, keys };
}

if (data.pictures.length) {
  new Section("pictures", (section) => {
    const picture =
      data.pictures[
        section.menu(
          "problem",
          data.pictures.map(({ title }) => title),
        )
      ];
    const keys = picture.paths.map((path, index) => lineKey(path.label, pathLine(path, index)));
    showKeys(section.legend, keys);
    plot(section.panels, `${picture.title}: paths`, (theme) => pathsFigure(picture, keys, theme));
    if (picture.fit && (picture.points || picture.paths.some((path) => path.fit))) {
      const note = picture.points
        ? ""
        : "Your rows are left out. report.rows=true shows them, and tracking.upload_rows=true does so on a server too.";
      plot(section.panels, `${picture.title}: fits`, (theme) => fitsFigure(picture, keys, theme), { note });
    }
  });
}
