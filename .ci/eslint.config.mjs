// For the pages' scripts. `make lint` provides the two packages.
import { createRequire } from "node:module";
import process from "node:process";

const require = createRequire(process.env.ESLINT_PACKAGES);

export default [require("@eslint/js").configs.recommended, { languageOptions: { globals: require("globals").browser } }];
