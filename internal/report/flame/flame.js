// @ts-check
(() => {
  /**
   * @typedef {object} Frame
   * @property {SVGElement} node
   * @property {string} name
   * @property {number} left   percent of the whole graph
   * @property {number} width  percent of the whole graph
   * @property {number} y
   * @property {number} weight
   * @property {Frame | undefined} caller
   */

  /**
   * Frames stand in the document with each caller before its callees.
   * @param {Element} graph
   * @returns {Frame[]}
   */
  function readFrames(graph) {
    /** @type {Frame[]} */
    const frames = [];
    for (const node of /** @type {NodeListOf<SVGElement>} */ (graph.querySelectorAll(".frame"))) {
      /** @type {(name: string) => number} */
      const number = (name) => parseFloat(node.getAttribute(name) ?? "0");
      let caller = frames.at(-1);
      while (caller && caller.y <= number("y")) caller = caller.caller;
      const name = node.querySelector("text")?.textContent ?? "";
      frames.push({ node, name, caller, left: number("x"), width: number("width"), y: number("y"), weight: number("data-weight") });
    }
    return frames;
  }

  /**
   * @param {Frame | undefined} frame
   * @param {(frame: Frame) => boolean} test
   * @returns {boolean} whether the frame or one of its callers passes
   */
  function within(frame, test) {
    while (frame && !test(frame)) frame = frame.caller;
    return frame !== undefined;
  }

  /**
   * @param {Frame[]} frames
   * @param {Frame} target
   */
  function zoom(frames, target) {
    for (const frame of frames) {
      const inside = within(frame, (f) => f === target);
      const caller = !inside && within(target, (f) => f === frame);
      const width = inside ? (100 * frame.width) / target.width : 100;
      frame.node.setAttribute("x", (inside ? (100 * (frame.left - target.left)) / target.width : 0) + "%");
      frame.node.setAttribute("width", width + "%");
      frame.node.classList.toggle("caller", caller);
      frame.node.classList.toggle("away", !inside && !caller);
      frame.node.classList.toggle("narrow", width < 1.5);
    }
  }

  /**
   * @param {Frame[]} frames
   * @param {string} query  text, or a regular expression
   * @returns {number} the weight of the matches, counting nested ones once
   */
  function search(frames, query) {
    /** @type {RegExp | undefined} */
    let pattern;
    try {
      pattern = new RegExp(query, "i");
    } catch {
      // Half a pattern still matches as text.
    }
    // "[lab overhead]" is a name before it is a class of letters.
    const literal = frames.some((f) => f.name.includes(query));
    /** @type {(frame: Frame) => boolean} */
    const matches = (f) => query !== "" && f !== frames[0] && (literal ? f.name.includes(query) : !!pattern?.test(f.name));
    let weight = 0;
    for (const frame of frames) {
      if (frame.node.classList.toggle("match", matches(frame)) && !within(frame.caller, matches)) weight += frame.weight;
    }
    return weight;
  }

  /** @param {SVGElement} graph */
  function start(graph) {
    const frames = readFrames(graph);
    const [input, reset] = [graph.querySelector("input"), graph.querySelector("button")];
    const [found, details] = [graph.querySelector("output"), graph.querySelector(".details")];
    if (!frames.length || !input || !reset || !found || !details) return;
    /** @type {(target: Frame) => void} */
    const show = (target) => {
      zoom(frames, target);
      reset.disabled = target === frames[0];
    };
    for (const frame of frames) {
      frame.node.addEventListener("click", () => show(frame));
      frame.node.addEventListener("pointerenter", () => (details.textContent = frame.node.querySelector("title")?.textContent ?? ""));
    }
    reset.addEventListener("click", () => show(frames[0]));
    input.addEventListener("input", () => {
      const weight = search(frames, input.value);
      const share = ((100 * weight) / (frames[0].weight || 1)).toFixed(1);
      found.textContent = input.value && `${share}%: ${+weight.toFixed(1)} ${graph.dataset.unit}`;
    });
  }

  for (const graph of /** @type {NodeListOf<SVGElement>} */ (document.querySelectorAll("svg.flame:not([data-started])"))) {
    graph.dataset.started = "";
    start(graph);
  }
})();
