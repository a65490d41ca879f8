// Problems with two weights: paths over the loss's contours, and the fit over the data.
function pathTraces(path, index) {
  const { color, dash } = style(index);
  const name = literal(path.label);
  const at = (list) => path.marks.map((mark) => list[mark]);
  const text = at(path.steps).map((step) => `${name}<br>step ${step.toLocaleString("en")}`);
  return [
    { x: path.x, y: path.y, mode: "lines", line: { color, dash: path.stable ? dash : "dot", width: path.stable ? 2.5 : 1.5 }, text: name, hoverinfo: "text" },
    { x: at(path.x), y: at(path.y), text, hoverinfo: "text+x+y", mode: "markers", marker: { color, size: path.marks.map((_, i) => 7 + 2 * i), opacity: 1, line: { color: "#fff", width: 1 } } },
  ];
}

function drawPaths(section, picture) {
  const { x, y, z, names, optimum } = picture;
  const contours = { type: "contour", x, y, z, ncontours: 18, showscale: false, hoverinfo: "skip", colorscale: [[0, "#ffffff"], [1, "#d5dbe3"]], line: { color: "#b4bcc8", width: 0.6 } };
  // A path that fails can run along a good one, so it goes underneath.
  const paths = picture.paths.map((path, index) => [path, index]).sort(([a], [b]) => a.stable - b.stable);
  const traces = paths.flatMap(([path, index]) => pathTraces(path, index));
  const star = optimum && { x: [optimum[0]], y: [optimum[1]], text: "optimum", hoverinfo: "text+x+y", mode: "markers", marker: { symbol: "star-open", size: 20, color: "#000", line: { width: 1.5 } } };
  plot(section.panels, `${picture.title}: paths`, [contours, ...traces, ...(star ? [star] : [])], {
    height: 420,
    xaxis: { title: { text: literal(names[0]) }, range: [x[0], x.at(-1)] },
    yaxis: { title: { text: literal(names[1]) }, range: [y[0], y.at(-1)] },
  });
}

function drawFits(section, picture) {
  const { points, fit } = picture;
  const dots = points ? [{ ...points, mode: "markers", marker: { color: "#566070", size: 6, opacity: 0.7 }, hoverinfo: "x+y" }] : [];
  const lines = picture.paths.map((path, index) => ({ x: fit.x, y: path.fit, mode: "lines", line: { ...style(index), width: 2 }, text: literal(path.label), hoverinfo: "text" }));
  plot(section.panels, `${picture.title}: fits${points ? "" : " (the rows were not uploaded)"}`, [...dots, ...lines.filter((line) => line.y)], {
    height: 420,
    xaxis: { title: { text: literal(fit.names[0]) } },
    yaxis: { title: { text: literal(fit.names[1]) }, range: fit.range },
  });
}

new Section("pictures", (section) => {
  if (!data.pictures.length) return false;
  const picture = data.pictures[section.menu("problem", data.pictures.map(({ title }) => title))];
  picture.paths.forEach((path, index) => section.key(path.label, style(index).color, "━"));
  drawPaths(section, picture);
  if (picture.fit) drawFits(section, picture);
});
