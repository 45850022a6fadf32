"""Any library can be swept: three scikit-learn classifiers on its 8×8 digits. JAX is not loaded."""

from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

import mushin
from mushin import multirun


@mushin.sweep
def experiment(method, seed):
    images, labels = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(images / 16, labels, random_state=seed)
    method.set_params(random_state=seed).fit(train_x, train_y)  # Each cell has its own copy.
    return {"accuracy": method.score(test_x, test_y)}


if __name__ == "__main__":
    methods = {
        "logistic": LogisticRegression(max_iter=300),
        "forest": RandomForestClassifier(n_estimators=50),
        "svm": SVC(),
    }
    ds = experiment.run(method=multirun(methods), seed=multirun(range(5)))
    print(ds["accuracy"].to_pandas().round(3))
