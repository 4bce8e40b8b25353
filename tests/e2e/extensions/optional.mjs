/** Registers only where there is a registry to fill, as packages do that also work without workflows. */

export default async function () {
  let url;
  try {
    url = import.meta.resolve("pi-extensible-workflows/registry");
  } catch {
    return;
  }
  const { loadingRegistry, registerWorkflowExtension } = await import(url);
  if (loadingRegistry().frozen) return;
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "Optional",
    functions: { optional: { description: "x", input: { type: "object" }, output: { type: "integer" }, run: () => 1 } },
  });
}
