// What a reader of the page in this window cannot read, and is given no sign of.
function audit(view) {
  const page = view.document, width = page.documentElement.clientWidth, faults = new Set();
  if (page.documentElement.scrollWidth > width) faults.add("the page scrolls sideways");
  for (const folded of page.querySelectorAll("details")) {
    if (!folded.querySelector("summary").getClientRects().length) faults.add("a fold has no sign");
    folded.open = true;
  }
  for (const element of page.querySelectorAll("main *:not(svg, svg *, input)")) {
    if (view.getComputedStyle(element).overflow !== "visible") faults.add(`${element.className} may hide content`);
  }
  const texts = page.createTreeWalker(page.querySelector("main"), NodeFilter.SHOW_TEXT), range = page.createRange();
  while (texts.nextNode()) {
    const text = texts.currentNode.data.trim(), element = texts.currentNode.parentElement;
    if (!text) continue;
    range.selectNodeContents(texts.currentNode);
    const boxes = [...range.getClientRects()].filter(box => box.width);
    // On a phone, each cell carries its column's heading.
    if (!boxes.length && !element.closest("thead")) faults.add(`hidden: ${text}`);
    const within = (element.closest("td, th, .card") ?? page.body).getBoundingClientRect();
    if (boxes.some(box => box.left < within.left - 1 || box.right > Math.min(within.right, width) + 1)) {
      faults.add(`out of its box: ${text}`);
    }
    const lines = new Set(boxes.map(box => Math.round(box.bottom / 8))).size;
    if (lines > 2 && text.length < 4 * lines) faults.add(`squeezed: ${text}`);
  }
  for (const axis of page.querySelectorAll(".axis")) {
    const ticks = [...axis.children].map(tick => tick.getBoundingClientRect());
    if (ticks.some((tick, place) => place && tick.left < ticks[place - 1].right)) {
      faults.add(`ticks overlap: ${axis.textContent}`);
    }
  }
  for (const plot of page.querySelectorAll(".interval, .chart > svg")) {
    const box = plot.getBoundingClientRect();
    if (box.width < 120 || box.height < 15) faults.add("a plot has no room");
  }
  return [...faults];
}
