/** Loads a project's roles from `piewfd/roles`, extensions, the user and the project. The last of a name wins. */

import { readdir } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { CONFIG_DIR_NAME } from "@earendil-works/pi-coding-agent";
import { WorkflowError } from "pi-extensible-workflows";
import { isMissingFile } from "../util.ts";
import { type Role, readRole, readSharedSettings, type SharedSettings } from "./files.ts";

const FOLDER = "pi-ext-roles";
const OLD_FOLDER = "pi-extensible-workflows";

export type RoleLibrary = {
  roles: Map<string, Role>;
  /** Why no role can be used. With only some roles loaded, a name could fall through to one that allows more. */
  rolesError?: WorkflowError;
  /** The user's shared settings, and then the project's. */
  shared: SharedSettings[];
  sharedError?: WorkflowError;
  /** Whether the user has added anything. */
  custom: boolean;
};

type Packaged = { folder: string | URL; owner: string };
/** Where roles are looked for. `project` is absent if the project is not trusted. */
type Places = { packaged: Packaged[]; agentDir: string; project?: string };

let bundled: Promise<RoleLibrary> | undefined;

/** Return the default roles, which are read once. */
export function bundledLibrary(): Promise<RoleLibrary> {
  bundled ??= readRoleFolder(fileURLToPath(new URL("../../../../roles", import.meta.url))).then((roles = []) => ({
    roles: new Map(roles.map((role) => [role.name, { ...role, bundled: true }])),
    shared: [],
    custom: false,
  }));
  return bundled;
}

/** Read all roles and shared settings. Errors are stored in the library, and thrown when an agent needs it. */
export async function readLibrary({ packaged, agentDir, project }: Places): Promise<RoleLibrary> {
  const homes = [agentDir, ...(project ? [join(project, CONFIG_DIR_NAME)] : [])];
  const library: RoleLibrary = { roles: new Map((await bundledLibrary()).roles), shared: [], custom: false };
  try {
    const added = await packagedRoles(packaged);
    for (const folder of homes.flatMap(roleFolders)) {
      added.push(...((await readRoleFolder(folder)) ?? []));
    }
    for (const role of added) library.roles.set(role.name, role);
    library.custom = added.length > 0;
  } catch (error) {
    library.rolesError = error as WorkflowError;
    library.roles.clear();
  }
  try {
    const files = await Promise.all(homes.map((home) => readSharedSettings(join(home, FOLDER, "settings.json"))));
    library.shared = files.filter((each) => each !== undefined);
  } catch (error) {
    library.sharedError = error as WorkflowError;
  }
  library.custom ||= Boolean(library.shared.length > 0 || library.rolesError || library.sharedError);
  return library;
}

export function roleFolders(home: string): string[] {
  return [OLD_FOLDER, FOLDER].map((folder) => join(home, folder, "roles"));
}

async function packagedRoles(packaged: Packaged[]): Promise<Role[]> {
  const found = new Map<string, Role>();
  for (const { folder, owner } of packaged) {
    const path = `${folder}`.startsWith("file:") ? fileURLToPath(folder) : resolve(dirname(owner), `${folder}`);
    const roles = await readRoleFolder(path);
    if (!roles) throw invalid(`${owner} has ${path} in its roleDirectories, and there is no such folder.`);
    for (const role of roles) {
      const otherFile = found.get(role.name)?.file ?? role.file;
      if (otherFile !== role.file)
        throw invalid(`Both ${otherFile} and ${role.file} define the role ${role.name}. Rename one.`);
      found.set(role.name, { ...role, extension: owner });
    }
  }
  return [...found.values()];
}

/** Read a folder's roles, or return undefined if it is missing. Dot files, which editors leave, are skipped. */
async function readRoleFolder(folder: string): Promise<Role[] | undefined> {
  const names = await readdir(folder).catch((error) => {
    if (!isMissingFile(error)) throw invalid(`The roles in ${folder} cannot be read: ${error.message}`);
  });
  const files = names?.filter((name) => name.endsWith(".md") && !name.startsWith("."));
  return files && Promise.all(files.sort().map((name) => readRole(join(folder, name))));
}

function invalid(message: string): WorkflowError {
  return new WorkflowError("INVALID_METADATA", message);
}
