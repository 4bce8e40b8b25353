/** The parts of parameters and results that several tools share. Results are open, since they may gain fields. */

import { type TProperties, Type } from "typebox";

export const text = (description?: string) => Type.String(description ? { description } : {});
export const maybeText = (description?: string) => Type.Optional(text(description));
export const texts = (description?: string) => Type.Array(Type.String(), description ? { description } : {});
export const record = (description?: string) =>
  Type.Unsafe<Record<string, unknown>>({ type: "object", ...(description && { description }) });
export const oneOf = <const Values extends string[]>(values: Values, description?: string) =>
  Type.Unsafe<Values[number]>({ type: "string", enum: values, ...(description && { description }) });

export const failure = Type.Object({ code: text(), message: text() });

export function outcome(properties: TProperties) {
  return Type.Object({
    state: text(),
    value: Type.Optional(Type.Unknown()),
    error: Type.Optional(failure),
    ...properties,
  });
}
