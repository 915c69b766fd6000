// The API, as its OpenAPI description has it.

import { api, code, html, soft, table } from "./common.js";

export async function reference(panel, signal) {
  const { paths, components } = await api("openapi.json", { signal });
  const resolve = (schema = {}) => (schema.$ref ? components.schemas[schema.$ref.split("/").pop()] : schema);

  function typeOf(schema = {}) {
    if (schema.$ref) return schema.$ref.split("/").pop();
    if (schema.oneOf) return schema.oneOf.map(typeOf).filter((type) => type !== "null").join(" or ");
    if (schema.items) return `list of ${typeOf(schema.items)}`;
    return schema.enum?.join(" or ") ?? [schema.type ?? "any"].flat()[0];
  }

  function fields(content = {}) {
    const given = Object.values(content)[0]?.schema;
    const schema = resolve(given?.oneOf?.find((choice) => choice.$ref) ?? given);
    const choices = schema.oneOf ?? [schema];
    const rows = choices.flatMap((choice) => Object.entries(choice.properties ?? {}).map(([name, field]) => [code(name), typeOf(field), field.description]));
    return rows.length > 0 && table(["Field", "Type", ""], rows);
  }

  function operation({ path, method, summary, description, parameters = [], requestBody, responses }) {
    const parameter = ({ name, in: place, schema, description: text }) => [code(name), place, typeOf(schema), text];
    const answers = Object.entries(responses).filter(([status]) => status < 300);
    return html("li", {}, html(
      "details",
      {},
      html("summary", {}, code([html("span", { class: "method" }, method.toUpperCase()), path]), soft(summary)),
      description && html("p", {}, description),
      parameters.length > 0 && table(["Parameter", "In", "Type", ""], parameters.map(parameter)),
      requestBody && [html("h2", {}, "Body"), fields(requestBody.content)],
      answers.flatMap(([status, answer]) => [html("h2", {}, `${status}: ${answer.description}`), fields(answer.content)]),
    ));
  }

  const all = Object.entries(paths).flatMap(([path, methods]) => Object.entries(methods).map(([method, rest]) => ({ path, method, ...rest })));
  for (const [tag, operations] of Map.groupBy(all, ({ tags }) => tags[0])) {
    panel.append(html("h2", {}, tag), html("ul", { class: "items" }, operations.map(operation)));
  }
  panel.append(html("p", {}, html("a", { href: "openapi.json" }, "openapi.json"), " has the whole description."));
}
