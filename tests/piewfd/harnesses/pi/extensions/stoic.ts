/** Lets a write past the limit on a file's size fail, where the signal would end Pi. */

export default function () {
  process.on("SIGXFSZ", () => {});
}
