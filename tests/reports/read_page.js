// What a reader sees of a report. Each mark's box is in shares of its chart's plot area.
() => {
  const all = (root, selector) => [...root.querySelectorAll(selector)];
  const chart = (figure) => {
    const left = figure.querySelector(".axis.left line").getBBox();
    const bottom = figure.querySelector(".axis.bottom line").getBBox();
    const width = left.x + left.width, height = bottom.height - 4;
    const box = (mark) => {
      const { x, y, width: across, height: down } = mark.getBBox();
      return { from: x / width, to: (x + across) / width, top: 1 - y / height, bottom: 1 - (y + down) / height };
    };
    return {
      title: figure.querySelector("b").innerText,
      caption: figure.querySelector("small").innerText,
      legend: all(figure, "li").map((key) => key.innerText),
      y_ticks: all(figure, ".axis.left text").map((tick) => tick.textContent),
      lines: all(figure, ".lines path:not([stroke=none])").map(box),
      widths: all(figure, ".lines path:not([stroke=none])").map((line) => line.getAttribute("stroke-width")),
      dots: all(figure, "circle").map(box),
      bands: all(figure, "svg .band").map(box),
    };
  };
  const section = (part) => ({
    text: part.innerText,
    rows: all(part, "tbody tr").map((row) => all(row, "td").map((cell) => cell.innerText)),
    figures: Object.fromEntries(all(part, "dt").map((term) => [term.innerText, term.nextSibling.innerText])),
    charts: all(part, "figure").map(chart),
    listings: all(part, "pre").map((listing) => listing.textContent),
  });
  return {
    title: document.querySelector("h1").innerText,
    byline: document.querySelector(".byline")?.innerText,
    banners: all(document, ".banner").map((banner) => banner.innerText),
    colours: Object.fromEntries(all(document, "td .badge").map((b) => [b.innerText, getComputedStyle(b).color])),
    sections: Object.fromEntries(all(document, "section").map((part) => [part.firstElementChild.innerText, section(part)])),
    foreign: all(document, "script, img, #planted").length,
  };
}
