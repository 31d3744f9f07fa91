"""edgesift eval"""

from edgesift.cli.options import AsJson, DataPath, ModelPath, SpeedOption
from edgesift.cli.output import print_json, print_table
from edgesift.cli.unseen import unseen_images


def command(model: ModelPath, data: DataPath, speed: SpeedOption = "auto", as_json: AsJson = False) -> None:
    """Measure accuracy on images that the model has not seen: in all, by class and by exit."""
    from edgesift.runtime import evaluate, load

    classifier = load(model)
    unseen = unseen_images(classifier.model, data)
    result = evaluate(classifier, unseen.images, speed)
    by_class = {
        classifier.classes[label]: score for label, score in result.accuracy_by(result.labels).items()
    }
    by_exit = result.accuracy_by(result.exits)
    if as_json:
        print_json(
            {
                "images": result.images,
                "accuracy": result.accuracy,
                "mean_macs": result.mean_macs,
                "speed": speed,
                "already_seen": unseen.already_seen,
                "skipped": unseen.skipped,
                "classes": {
                    name: {"images": count, "accuracy": accuracy}
                    for name, (count, accuracy) in by_class.items()
                },
                "exits": [
                    {"exit": index, "images": count, "accuracy": accuracy}
                    for index, (count, accuracy) in by_exit.items()
                ],
            }
        )
        return
    print(
        f"{result.accuracy:.2%} of {result.images:,} images at speed {speed}, "
        f"with {result.mean_macs / 1e6:.2f} million MACs on average"
    )
    for title, scores in (("class", by_class), ("exit", by_exit)):
        print()
        print_table(
            (title, "images", "accuracy"),
            [(str(key), f"{count:,}", f"{accuracy:.1%}") for key, (count, accuracy) in scores.items()],
        )
