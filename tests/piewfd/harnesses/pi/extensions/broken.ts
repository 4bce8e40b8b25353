export default function () {
  throw new Error("broken\non purpose");
}
