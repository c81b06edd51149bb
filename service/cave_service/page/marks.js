// What can be lit: a part, a concept, or a side of a contrast. Each becomes a mark.
//
// A mark has a name, a colour and a `badge`. On the photo it is the sum of the maps
// in `layers`, or else its `box`. On the mesh it is the `members` of the class numbered `side`: 0
// for the target, and 1 for the rival.

export const AT_FIRST = 5; // marks shown together
const LEAST_SHARE = 0.005; // less would be shown as 0%
const SIDES = { for: { badge: "+", colour: "#0072b2" }, against: { badge: "−", colour: "#d55e00" } };

const conceptMark = (concept) => ({ ...concept, nearest: concept.example, layers: [concept.index], members: [concept.index], side: 0 });

// Of the paint, for a share of the strongest's score, as in the service's overlay.
export const strength = (mark, marks) => 0.25 + 0.75 * Math.sqrt((mark.share ?? 1) / Math.max(...marks.map((each) => each.share ?? 1)));

export function marksOf(answer) {
  const concepts = answer.concepts.map(conceptMark);
  const parts = answer.parts
    .filter((part) => part.share >= LEAST_SHARE)
    .map((part) => {
      const own = concepts.filter((concept) => part.concepts.includes(concept.id));
      const members = own.map((concept) => concept.index);
      return { ...own[0], ...part, layers: members, members };
    });
  return { concepts, parts, ...(answer.contrast && contrastMarks(answer.contrast, answer.target)) };
}

function contrastMarks(contrast, target) {
  const total = contrast.parts.reduce((sum, part) => sum + Math.abs(part.margin), 0);
  // Each part is listed once, on the side that it favours.
  const weighed = (key, sign) =>
    contrast.parts
      .filter((part) => sign * part.margin > 0)
      .sort((a, b) => sign * (b.margin - a.margin))
      .map((part) => {
        const own = contrast[key].filter((each) => part.concepts.includes(each.id));
        return { ...own[0], ...part, members: own.map((each) => each.index), weight: Math.abs(part.margin) / total };
      });
  const all = (key, name, side) => ({
    ...SIDES[key],
    name,
    side,
    layers: [key],
    members: contrast[key].map((each) => each.index),
    together: true,
  });
  const sides = [all("for", `where ${target} beat ${contrast.rival}`, 0), all("against", `where ${contrast.rival} beat ${target}`, 1)];
  const boxed = (each) => ({ ...each, side: 1, members: [each.index] });
  return {
    sides: sides.filter((side) => side.members.length),
    ahead: weighed("for", 1).map((mark) => ({ ...mark, side: 0, layers: mark.members })),
    behind: weighed("against", -1).map((mark) => ({ ...mark, side: 1 })),
    missing: [...Map.groupBy(contrast.missing, (each) => each.part ?? each.name).values()].map(([first]) => ({
      ...boxed(first),
      lackedBy: contrast.rival,
    })),
    nearest: boxed(contrast.nearest),
  };
}
