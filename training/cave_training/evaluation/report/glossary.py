"""What each figure means, in words. A figure's name is `measure` or `measure.condition`."""

from collections.abc import Mapping

from cave_training.evaluation.figures import Figure

# These are each section's measures, in the order that they are shown.
_MEASURES = {
    "Accuracy": {
        "accuracy": "Accuracy",
        "baseline": "Accuracy of a linear classifier on the same backbone",
    },
    "Decisions": {
        "auroc": "AUROC, normal against the rest",
        "escaped": "Defective photos that pass",
        "passed": "Normal photos that pass",
        "false_alarms": "Normal photos that are rejected",
        "missed": "Photos whose own class is ruled out",
        "review": "Photos that are sent to review",
        "plausible": "Mean number of plausible classes",
        "on_mask": "First findings that lie on the defect's mask",
    },
    "Confidence": {"calibration_error": "Expected calibration error, in 10 bins"},
    "Viewpoints": {
        "pose": "Viewpoints within 30°, on whole objects, given the box and the class",
        "commonest": "Viewpoints within 30° of the commonest one",
        "overlap": "Mean overlap of each class's mesh with outlines that did not shape it",
        "ellipsoid_overlap": "Overlap of an ellipsoid with them",
    },
    "Several objects": {
        "objects_precision": "Objects found in whole photos that are labelled, at IoU 0.5",
        "objects_recall": "Labelled objects that are found in whole photos, at IoU 0.5",
    },
    "Giving or withholding a label": {
        "rejection": "Photos of no known class that get no label",
        "kept": "Whole photos of one object that keep a label",
        "rejection_auroc": "AUROC of the recognition score between those two",
    },
    "Explanations": {
        "inside": "Top five concepts' relevance inside the object's box, on whole photos",
        "names_true": "Heatmaps that peak on the labelled part that their concept is named after",
        "true_parts": "Of an answer's three strongest parts, those that are true and different",
        "consistency": "3D consistency",
        "strict_consistency": "Strict 3D consistency",
        "on_mesh": "Share of relevance that lands on the mesh",
        "localisation": "Spatial localisation",
        "coverage": "Object coverage",
    },
    "Conservation": {
        "conservation_median": "Median conservation error of a map",
        "conservation_worst": "Worst conservation error of a map",
    },
    "Dependence on the weights": {
        "randomised": "Share of the map that moves with the weights shuffled down to a layer",
        "randomised_routes": "Share that moves then if every cell pays as before",
    },
    "Faithfulness": {
        "deletion": "Area under C-Deletion (lower is better)",
        "deletion_random": "Area under C-Deletion in random order",
        "deletion_gain": "Gain over random order in C-Deletion",
        "deletion_by_lead": "Area under C-Deletion in order of lead",
        "deletion_by_lead_gain": "Gain of that order over random in C-Deletion",
        "insertion": "Area under C-Insertion (higher is better)",
        "insertion_random": "Area under C-Insertion in random order",
        "insertion_gain": "Gain over random order in C-Insertion",
        "insertion_by_lead": "Area under C-Insertion in order of lead",
        "insertion_by_lead_gain": "Gain of that order over random in C-Insertion",
    },
    "Other dictionaries": {
        "dense": "Accuracy with dense matching",
        "kmeans": "Accuracy with {} K-Means concepts",
        "pca": "Accuracy with {} PCA concepts",
        "nmf": "Accuracy with {} NMF concepts",
        "sparsity": "Sparsity of the weights",
        "fdd": "Feature distribution distance",
    },
    "Concept spaces": {
        "silhouette_volumes": "Silhouette in the volumes' space",
        "silhouette_activations": "Silhouette in the activations' space",
        "davies_bouldin_volumes": "Davies-Bouldin index in the volumes' space",
        "davies_bouldin_activations": "Davies-Bouldin index in the activations' space",
    },
}
# These define each measure and say which way is better. Variants such as `deletion_gain` share one.
_DEFINITIONS = {
    "accuracy": "Accuracy is the share of objects whose own class has the highest score. Higher is "
    "better, unless the object itself was taken out of the photo.",
    "baseline": "The linear classifier learnt from the same photos, and explains nothing. It shows "
    "what the explanations cost in accuracy, if anything.",
    "auroc": "AUROC is the chance that a defect seems more anomalous than a normal photo.",
    "escaped": "On average, no more defects should pass than any stated miss rate. That rate is "
    "an estimate where cross-validation set it, and it says nothing of kinds that were not learnt.",
    "missed": "On average, no more classes should be wrongly ruled out than the stated miss rate.",
    "review": "The intervals count subjects, and not photos, since photos of one subject "
    "are nearly one case. --group says which those are, or else near-duplicates are looked for.",
    "calibration": "The calibration error is the mean gap between how sure the model says it is "
    "and how often it is right. Lower is better.",
    "pose": "This is the share of estimated viewpoints within 30° of the label. Higher is better.",
    "objects": "A find is right if its class is, and its box shares half of its joint area with a "
    "labelled one (IoU 0.5). Higher is better for both.",
    "rejection": "A photo gets no label when its recognition score is under the threshold. AUROC "
    "is the chance that a known photo outscores an unknown one. Higher is better for both.",
    "kept": "The model withholds its label when a photo matches too weakly. The more photos of its "
    "own classes keep theirs, the better.",
    "inside": "Relevance is the score, traced back to pixels. More inside the box is better.",
    "names": "A name holds if its heatmap is hottest on the part that it names. Higher is better.",
    "true": "The 16 commonest parts are named, in half of the photos, after the keypoint that is "
    "nearest to their peaks, and checked in the other half. Maps that all peak in one place cannot "
    "pass 33%. Higher is better.",
    "consistency": "3D consistency is 1 when a concept lands on the same place of the mesh in "
    "every photo. Higher is better.",
    "strict": "The strict score counts relevance off the mesh against it. Higher is better.",
    "on": "The more relevance lands on the mesh, the better.",
    "localisation": "Localisation is how well a heatmap keeps to one region. Higher is better.",
    "coverage": "Coverage is how much of the relevance is on the object. Higher is better.",
    "conservation": "This is how far a heatmap's sum is from its concept's contribution, as a "
    "share of that. Lower is better.",
    "randomised": "A heatmap that depends on the model must change when the weights are shuffled. "
    "Higher is better.",
    "deletion": "C-Deletion follows the accuracy as concepts are hidden, the strongest first. A "
    "lower area is better, and so is a higher gain over a random order.",
    "insertion": "C-Insertion follows it as they are shown. A higher area or gain is better.",
    "dense": "These are accuracies with other concepts in place of the model's. Higher is better.",
    "sparsity": "Sparsity is the share of zeros among the concepts' weights. Higher is simpler.",
    "fdd": "The distance is between the Gaussians and their reconstruction. Lower is better.",
    "silhouette": "A silhouette says how well clusters stand apart. Higher is better.",
    "davies": "The Davies-Bouldin index says how much they overlap. Lower is better.",
}
_CONDITIONS = {
    "folds": "cross-validated on the training photos",
    "held-out": "on the photos that calibrated it and did not fit it",
    "boxed": "with the object's box",
    "whole": "whole photos of one object, no box",
    "camera_framed": "framed by the labelled camera",
    "box_framed": "the same objects, framed by their boxes",
    "occluded_20_40": "20-40% hidden",
    "occluded_40_60": "40-60% hidden",
    "occluded_60_80": "60-80% hidden",
    "object_removed": "the object greyed out",
    "background_removed": "all but the object greyed out",
    "unknown": "of kinds that the model has not learnt",
    "own": "the data's own",
    "atlas": "on the bundle's meshes",
    "parts": "against part masks",
    "listed_parts": "against the parts that a file lists",
    "mask": "against object masks",
    "box": "against boxes",
    "input": "input masking",
    "colour": "masked with a colour",
    "crop": "cropped and resized",
    "nov-lrp": "NOV-aware LRP",
    "vanilla-lrp": "vanilla ε-LRP",
}


def meaning(name: str) -> str:
    measure, count, condition = _split(name)
    text = next((found[measure] for found in _MEASURES.values() if measure in found), measure)
    where = _CONDITIONS.get(condition, condition.replace("_", " "))
    return text.format(count) + (f": {where}" if where else "")


def definitions(figures: Mapping[str, Figure]) -> list[str]:
    stems = dict.fromkeys(_split(name)[0].partition("_")[0] for name in figures)
    return [_DEFINITIONS[stem] for stem in stems if stem in _DEFINITIONS]


def sections(figures: Mapping[str, Figure]) -> dict[str, dict[str, Figure]]:
    grouped = {
        title: {name: f for m in measures for name, f in figures.items() if _split(name)[0] == m}
        for title, measures in _MEASURES.items()
    }
    return {title: found for title, found in grouped.items() if found}


def _split(name: str) -> tuple[str, str, str]:
    measure, _, condition = name.partition(".")
    stem, _, count = measure.rpartition("_")
    return (stem, count, condition) if count.isdecimal() else (measure, "", condition)
