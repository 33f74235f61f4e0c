quick: [seeds=1, "encryption.block_kib=[4,2048]", "encryption.policies=[kernel,worker]"]
claims:
  - paper: LAKE
    says: An encrypted volume is read faster with a GPU's cipher than with AES-NI.
    ours: the peak of reads by the worker's cipher, over the kernel's
    figure: { policy: worker, metric: read_mbps }
    over: { policy: kernel }
    at_least: 1
    needs: gpu
