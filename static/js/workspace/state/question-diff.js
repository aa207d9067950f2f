// Compares two versions of one question.

function serializeCards({ patient, neighbors, findings, codes }) {
  return new Map(
    [patient, ...neighbors].map((card) => {
      const values = findings.map(({ label }, index) => `${label}=${card.values[index]}`);
      const labels = card.codes.present.map((index) => codes[index].label);
      return [card.alias, JSON.stringify([values.sort(), labels.sort(), card.codes.count, card.scans])];
    }),
  );
}

/** Returns the aliases of the cards whose content differs, or null if the versions have different feature filters. */
export function findChangedAliases(previous, question) {
  if (previous.data_version === question.data_version) return [];
  if (previous.featureFilter !== question.featureFilter) return null;
  const previousCards = serializeCards(previous);
  return [...serializeCards(question)]
    .filter(([alias, content]) => previousCards.get(alias) !== content)
    .map(([alias]) => alias);
}
