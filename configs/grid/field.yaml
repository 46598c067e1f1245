# Real and uneven streams, reviewed over five days. UHerding gets the better of two classifiers on each run.
seeds: [0]
options: {data.order: given}
metrics: [review/new_F1, review/known_F1, review/sure_share, review/sure_accuracy]
best_by: [review/new_F1, review/known_F1]
mean_over: stream
axes:
  learner:
    Labeler: {config: method/evidence, data.review_with_labeler: true}
    UHerding:
      config: [method/closed, query/uherding]
      data.review_at_once: true
      variants: [{model.method.logistic: false}, {model.method.logistic: true}]
  answers:
    0: {data.review_answers: 0}
    1: {data.review_answers: 1}
    2: {data.review_answers: 2}
    4: {data.review_answers: 4}
    8: {data.review_answers: 8}
    16: {data.review_answers: 16}
  stream:
    plankton: {data.root: $DATA/plankton-dinov2.npz, data.num_known: 70}
    camera-trap: {data.root: $DATA/camera-trap-dinov2.npz, data.num_known: 6}
    pacs: {data.root: $DATA/pacs-dinov2.npz, data.num_known: 4}
    birds: {data.root: $DATA/cub50-dinov2.npz, data.num_known: 35, data.shape: long-tail}
    cifar-tail: {data.root: $DATA/cifar100-dinov2.npz, data.num_known: 70, data.shape: long-tail}
    tiny-rare: {data.root: $DATA/tiny-imagenet-dino.npz, data.num_known: 140, data.shape: rare}
    fish: {data.root: $DATA/fish-dinov2.npz, data.num_known: 8}
    steel: {data.root: $DATA/steel-dinov2.npz, data.num_known: 3}
    butterflies: {data.root: $DATA/butterflies-dinov2.npz, data.num_known: 45, data.shape: long-tail}
