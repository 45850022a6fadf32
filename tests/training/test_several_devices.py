def test_logging_and_tuning_with_a_model_on_four_devices(project):
    project.write(
        "four.py",
        """
        import jax, jax.numpy as jnp, numpy as np, optax, pytest, mushin
        from flax import nnx

        jax.config.update("jax_num_cpu_devices", 4)
        x = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)

        for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
            metrics = mushin.MetricsCallback()
            with jax.set_mesh(jax.make_mesh((4,), ("data",), axis_types=(kind,))):
                split = jax.device_put(x, jax.P("data"))
                jax.jit(lambda x, m: m.log(0, mean=x.mean(), each=x[:, 0]))(split, metrics)
                metrics.log(1, mean=split.mean(), each=split[:, 0])
            jax.jit(lambda x: metrics.log(2, mean=x.mean()))(split)
            assert np.allclose(metrics["mean"], [x.mean()] * 3)
            assert np.allclose(metrics["each"], [x[:, 0]] * 2)

        def loss_fn(model, batch):
            return (model(batch) ** 2).mean()

        rngs = nnx.Rngs(0)
        model = nnx.Sequential(nnx.Linear(4, 4, rngs=rngs), nnx.Dropout(0.01, rngs=rngs))
        alone = mushin.tune_learning_rate(model, optax.sgd, loss_fn, [x])
        mesh = jax.sharding.Mesh(np.array(jax.devices()), "data")
        nnx.update(model, jax.device_put(nnx.state(model), jax.NamedSharding(mesh, jax.P())))
        assert mushin.tune_learning_rate(model, optax.sgd, loss_fn, [x], retune=True) == alone
        options = {"effective_batch_size": 64, "num_devices": 4}
        pin = mushin.tune_batch_size(model, optax.sgd(0.1), loss_fn, x, **options)
        assert (pin.device_batch_size, pin.batch_size) == (16, 64)

        kernel = model.layers[0].kernel
        kernel.set_value(jax.device_put(kernel[...], jax.NamedSharding(mesh, jax.P("data"))))
        with pytest.raises(ValueError, match="split over several"):
            mushin.tune_batch_size(model, optax.sgd(0.1), loss_fn, x, **options)
        print("checked")
        """,
    )
    assert project.run("four.py").stdout == "checked\n"
