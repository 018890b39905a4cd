// Shows one page at a time, and draws a page's charts when it is first shown.
(() => {
  "use strict";

  const quiet = "#5b6573";
  const config = {
    font: "system-ui, sans-serif",
    background: "transparent",
    view: { stroke: null },
    axis: {
      labelColor: quiet, titleColor: quiet, titleFontWeight: 400, labelFontSize: 11,
      labelOverlap: true, labelSeparation: 8,
      gridColor: "#eceef1", domainColor: "#c9ced6", tickColor: "#c9ced6",
    },
    legend: { labelColor: quiet, labelFontSize: 11, labelLimit: 240, offset: 6 },
    range: { category: ["#0072b2", "#c24e00", "#1c2430", "#a8508a", "#b87f00", "#56b4e9"] },
  };
  const pages = [...document.querySelectorAll("article")];

  const views = new WeakMap(), widths = new WeakMap();

  // A hidden box has no width. A chart is drawn, and drawn again, whenever its box has one.
  const boxes = new ResizeObserver((entries) => {
    for (const { target: holder } of entries) {
      const width = holder.clientWidth;
      if (!width || width === widths.get(holder)) continue;
      widths.set(holder, width);
      const view = views.get(holder)?.then((drawn) => drawn?.width(width).runAsync());
      views.set(holder, view ?? draw(holder, width));
    }
  });

  async function draw(holder, width) {
    const spec = { ...JSON.parse(holder.querySelector("script").textContent), width };
    spec.autosize = { type: "fit-x", contains: "padding" };
    try {
      // `ast` interprets expressions, since the page's policy forbids eval.
      const options = { config, renderer: "svg", actions: false, ast: true };
      return (await vegaEmbed(holder, spec, options)).view;
    } catch (error) {
      holder.textContent = `This chart could not be drawn: ${error.message}`;
      console.error(error);
    }
  }

  function show() {
    const shown = pages.find((page) => `#${page.id}` === location.hash) ?? pages[0];
    for (const page of pages) page.hidden = page !== shown;
    const here = pages.length > 1 ? `#${shown.id}` : location.pathname;
    for (const link of document.querySelectorAll("nav a")) {
      link.ariaCurrent = (link.hash || link.pathname) === here ? "page" : null;
    }
    scrollTo(0, 0);
    document.title = shown.dataset.title;
    for (const holder of shown.querySelectorAll(".chart")) boxes.observe(holder);
  }

  addEventListener("hashchange", show);
  show();
})();
