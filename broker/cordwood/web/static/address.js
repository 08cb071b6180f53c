// What is shown is in the address, so that it can be shared: #topic=orders&from=12

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const link = (fields) =>
  `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => ![null, undefined, ""].includes(value)))}`;

export function go(fields) {
  location.hash = link(fields);
}
