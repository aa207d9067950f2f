// A tutorial question about synthetic patients. Its answer is neither stored nor sent.

import { isSubmittable, toTiers } from "../../state/ordering.js";

const createFeature = (label, unit, scale, kind = "number") => ({ label, unit, scale, kind });
const createCard = (alias, ...values) => ({ alias, values, scans: [] });

/** Returns a question in the format of the REST API, with `isPractice` set. */
export const createPracticeQuestion = () => ({
  id: "practice",
  isPractice: true,
  findings: [
    createFeature("Age", "years", 10),
    createFeature("Systolic pressure", "mmHg", 18),
    createFeature("Glucose", "mmol/L", 1.6),
    createFeature("Smoking", null, 1, "category"),
  ],
  codes: [],
  left_out: 0,
  patient: createCard("Pat", 68, 152, 7.9, "former"),
  neighbors: [
    createCard("Ash", 41, 118, 4.9, "never"),
    createCard("Bo", 63, 141, 7.1, "former"),
    createCard("Cy", 69, 150, 8.1, "former"),
    createCard("Di", null, null, null, "never"),
    createCard("Eli", 73, 163, 8.7, "former"),
    createCard("Fay", 88, 121, 5.2, "current"),
  ],
});

/** Returns the instruction for the tutorial's next step. */
export function getPracticeInstruction(ordering, pendingAliases) {
  const tiers = toTiers(ordering);
  if (!tiers.length)
    return "Step 1 of 5. Cy has no arrows, so is very like Pat. Click Cy's card, or drag it to the left.";
  if (!isSubmittable(ordering))
    return "Step 2 of 5. Bo is a little lower in everything, and comes next. Click Bo. A second click takes a rank away.";
  if (!pendingAliases.length) return "That is all there is to it. Submit, and the real questions begin.";
  if (tiers.every((tier) => tier.length === 1))
    return "Step 3 of 5. Eli is as near as Bo. Tie them: click = on Eli's card, or drop it on the middle of Bo's.";
  if (!ordering.unjudged.length)
    return "Step 4 of 5. Too little is known about Di. Click ? on that card for “can't judge”.";
  return "Step 5 of 5. You need not order everyone. Press “The rest are less alike”.";
}
