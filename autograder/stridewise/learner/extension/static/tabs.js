// Tells a chapter's tab from its exercises'. A new label would rename the file, so CSS adds a word.

function nameTab(panel, context) {
  const update = () => {
    const [, folder = ""] = context.path.match(/^(chapters|exercises)\//) ?? [];
    panel.title.dataset = { ...panel.title.dataset, stridewise: folder };
  };
  update();
  context.pathChanged.connect(update, panel);
}

export default () => ({
  activate: (app) => app.docRegistry.addWidgetExtension("Notebook", { createNew: nameTab }),
});
