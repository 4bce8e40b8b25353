export const headline: string = "A town crier";
