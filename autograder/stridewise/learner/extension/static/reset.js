// Draws what `reset` displays as a button, which changes the open notebook and never its file.

const OFFER = "application/vnd.stridewise.reset+json";

function element(tag, textContent, className = "") {
  return Object.assign(document.createElement(tag), { textContent, className });
}

const texts = (model) => JSON.stringify([...model.cells].map((cell) => cell.sharedModel.getSource()));

// Cell by cell where that is possible, so that Ctrl+Z in the cell undoes it.
function apply(model, notebook) {
  const cells = [...model.cells];
  const isAlike = (cell, n) => cell.id === notebook.cells[n].id;
  if (cells.length !== notebook.cells.length || !cells.every(isAlike)) return model.fromJSON(notebook);
  cells.forEach((cell, n) => {
    const { source, outputs } = notebook.cells[n];
    const text = [source].flat().join("");
    if (text !== cell.sharedModel.getSource()) cell.sharedModel.setSource(text);
    if (outputs?.length === 0 && cell.outputs.length) cell.clearExecution();
  });
}

export default async (load) => {
  const { IRenderMimeRegistry } = await load("@jupyterlab/rendermime");
  const { IDocumentManager } = await load("@jupyterlab/docmanager");
  const { ServerConnection } = await load("@jupyterlab/services");
  const { Widget } = await load("@lumino/widgets");

  function activate(app, renderers, documents) {
    async function post(request) {
      const settings = app.serviceManager.serverSettings;
      const init = { method: "POST", body: JSON.stringify(request) };
      const response = await ServerConnection.makeRequest(`${settings.baseUrl}stridewise/reset`, init, settings);
      if (!response.ok) throw await ServerConnection.ResponseError.create(response);
      return response.json();
    }

    // Returns what to tell the learner.
    async function reset({ exercise, path }) {
      await app.serviceManager.contents.get(path, { content: false });
      const panel = documents.openOrReveal(path, "Notebook");
      await panel.revealed;
      const before = texts(panel.model);
      const { notebook, backup } = await post({ exercise, path, notebook: panel.model.toJSON() });
      if (!notebook) return `${exercise} is blank already.`;
      if (texts(panel.model) !== before) throw new Error("You typed meanwhile. Press the button again.");
      apply(panel.model, notebook);
      return `${exercise} is blank again, and its hints start over. Your version is in ${backup}.`;
    }

    class Offer extends Widget {
      async renderModel(model) {
        const offer = model.data[OFFER];
        const button = element("button", `Reset ${offer.exercise}`, "jp-mod-styled jp-mod-warn");
        const status = element("p", "Nothing changes until you press it. A backup keeps your version, saved or not.");
        status.role = "status";
        button.onclick = async () => {
          // Not `disabled`, which would take the keyboard's focus away.
          if (button.ariaBusy) return;
          button.ariaBusy = "true";
          const message = await reset(offer).catch((error) => `Nothing was changed. ${error.message}`);
          status.textContent = message;
          button.ariaBusy = null;
          const isInSight = app.shell.currentWidget?.node.contains(this.node);
          if (!isInSight) app.commands.execute("apputils:notify", { message, options: { autoClose: 15000 } });
        };
        // The notebook would take these keys for its own commands.
        button.dataset.lmSuppressShortcuts = "true";
        this.addClass("stridewise-reset");
        this.node.replaceChildren(button, status);
      }
    }

    renderers.addFactory({ safe: true, mimeTypes: [OFFER], createRenderer: () => new Offer() }, 0);
  }

  return { requires: [IRenderMimeRegistry, IDocumentManager], activate };
};
