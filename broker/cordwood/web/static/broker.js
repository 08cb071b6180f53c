// Requests to the broker that served the page.

const SILENT = "The broker does not answer. This page keeps trying.";

/** The reply's JSON. A failure is thrown with the broker's own message. */
export async function ask(path, { query = {}, body, headers = {}, signal } = {}) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const address = new URL(path, location.origin + location.pathname);
  address.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== null && value !== undefined));
  const silent = () => Promise.reject(new Error(SILENT));
  const response = await fetch(address, { headers, signal, ...post }).catch(silent);
  if (response.status === 401) throw new Error("The broker no longer accepts this sign-in. Reload the page to sign in again.");
  const reply = await response.json().catch(silent);
  if (!response.ok) throw new Error(reply.message);
  return reply;
}

/** For a part that the page can do without. */
export const orFailure = (reply) => reply.catch((error) => ({ failure: error.message }));

export const topicPath = (name) => `v1/topics/${encodeURIComponent(name)}`;

export const hexOf = (text) => [...new TextEncoder().encode(text)].map((each) => each.toString(16).padStart(2, "0")).join("");
