/** The floor for start-up: Pi loads its TypeScript loader for any extension, even this. */

export default function empty(): void {}
