from benchopt import BaseDataset
from descent import load


class Dataset(BaseDataset):
    name = "saved"
    parameters = {"file": ["line", "diabetes"]}  # noqa: RUF012

    def get_data(self):
        return dict(zip("xy", load(self.file), strict=True))
