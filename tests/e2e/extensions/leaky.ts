// Fails to load, and quotes a credential as it does.
export default function () {
  throw new Error(`bad key ${process.env.MY_API_KEY}`);
}
