/** Runs in the page before its own script does. */

const nextFrame = () => new Promise(requestAnimationFrame);

globalThis.stopwatch = {
  /** The milliseconds from the navigation's start until a frame with rows has been made. */
  opened: new Promise((resolve) => {
    const watcher = new MutationObserver(() => {
      if (!document.querySelector("[role=treeitem]")) return;
      watcher.disconnect();
      setTimeout(() => resolve(performance.now()));
    });
    watcher.observe(document, { childList: true, subtree: true });
  }),

  async scroll(frames, pixels) {
    const scroller = document.querySelector("[role=tree]");
    const times = [await nextFrame()];
    for (let frame = 1; frame <= frames; frame++) {
      scroller.scrollTop = (frame * pixels) % scroller.scrollHeight;
      times.push(await nextFrame());
    }
    return times.slice(1).map((time, index) => time - times[index]);
  },
};
