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
      gridColor: "#eceef1", domainColor: "#c9ced6", tickColor: "#c9ced6",
    },
    legend: { labelColor: quiet, labelFontSize: 11, labelLimit: 240, offset: 6 },
    range: { category: ["#0072b2", "#c24e00", "#1c2430", "#a8508a", "#b87f00", "#56b4e9"] },
  };
  const pages = [...document.querySelectorAll("article")];

  async function draw(page) {
    for (const source of page.querySelectorAll(".chart > script")) {
      const holder = source.parentElement;
      if (!holder) continue;
      const spec = { ...JSON.parse(source.textContent), width: "container" };
      spec.autosize = { type: "fit-x", contains: "padding" };
      source.remove();
      try {
        // `ast` interprets expressions, since the page's policy forbids eval.
        await vegaEmbed(holder, spec, { config, renderer: "svg", actions: false, ast: true });
      } catch (error) {
        holder.textContent = `This chart could not be drawn: ${error.message}`;
        console.error(error);
      }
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
    // Charts measure their container when the window is resized, even while hidden.
    dispatchEvent(new Event("resize"));
    draw(shown);
  }

  addEventListener("hashchange", show);
  show();
})();
