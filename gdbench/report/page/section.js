// A part of the page with menus, a legend and panels. `draw` fills it, again at each choice.
class Section {
  constructor(id, draw) {
    this.element = document.getElementById(id);
    [this.controls, this.legend, this.panels] = ["controls", "legend", "panels"].map((name) =>
      this.element.querySelector(`.${name}`),
    );
    this.menus = new Map();
    this.chosen = new Map();
    this.draw = draw;
    this.element.hidden = false;
    darkness.addEventListener("change", () => this.refresh());
    this.refresh();
  }

  refresh() {
    clearPanels(this.panels);
    this.legend.replaceChildren();
    this.shownMenus = 0;
    this.draw(this);
    [...this.controls.children].slice(this.shownMenus).forEach((unused) => unused.remove());
  }

  // Shows a menu, and returns the index of its chosen option.
  menu(name, options, initial = 0) {
    const index = options.includes(this.chosen.get(name)) ? options.indexOf(this.chosen.get(name)) : initial;
    if (options.length < 2) return index;
    // A menu stays in the page between drawings, so that it keeps the keyboard's focus.
    if (!this.menus.has(name)) this.menus.set(name, add(add(this.controls, "label", name), "select"));
    const select = this.menus.get(name);
    const occupant = this.controls.children[this.shownMenus++] ?? null;
    if (occupant !== select.parentElement) this.controls.insertBefore(select.parentElement, occupant);
    if ([...select.options].map((option) => option.textContent).join("\n") !== options.join("\n")) {
      select.replaceChildren(...options.map((option) => new Option(option)));
    }
    select.selectedIndex = index;
    select.onchange = () => {
      this.chosen.set(name, options[select.selectedIndex]);
      this.refresh();
    };
    return index;
  }

  // Shows a menu of an object's keys, and returns the chosen one's value.
  pick(name, choices, initial) {
    const options = Object.keys(choices);
    return Object.values(choices)[this.menu(name, options, Math.max(0, options.indexOf(initial)))];
  }

  // Shows a menu of those axes that vary, and returns the chosen one.
  axisMenu(name, offered, initial) {
    const varying = offered.filter((axis) => labels[axis].length > 1 || axis === initial);
    return varying[this.menu(name, varying, Math.max(0, varying.indexOf(initial)))];
  }

  // Shows the legend of a chart that has a line for each value of an axis, and returns its keys.
  seriesKeys(axis) {
    const keys =
      labels[axis].length > 27
        ? []
        : labels[axis].map((_, index) => lineKey(seriesName(axis, index), seriesLine(index)));
    showKeys(this.legend, keys);
    return keys;
  }

  // Calls `drawPanel` for each combination of the settings that the chart itself does not show.
  facets(rows, settings, limit, drawPanel) {
    const varying = settings.filter((axis) => labels[axis].length > 1);
    for (const axis of varying) {
      const code = this.menu(`${axis}:`, ["all", ...labels[axis]]) - 1;
      if (code >= 0) rows = rows.filter((row) => codeOf(axis, row) === code);
    }
    const facets = groupBy(rows, (row) => varying.map((axis) => codeOf(axis, row)).join());
    const named = settings.filter((axis) => axis === "dataset" || axis === "optimizer" || varying.includes(axis));
    for (const facet of facets.slice(0, limit)) {
      const [row] = facet;
      const parts = named.map((axis) =>
        axis === "lr" ? `lr=${labelOf(axis, row)}` : settingText(axis, trials.group[row]),
      );
      drawPanel(facet, parts.filter(Boolean).join(", "));
    }
    if (facets.length > limit)
      add(this.panels, "p", `${limit} of ${whole(facets.length)} panels. The menus choose others.`, "note");
    if (!facets.length) add(this.panels, "p", "No trial has these settings.", "note");
  }
}
