"""What to write here in place of a setting of Stable-Baselines3, its Zoo, or TRL."""

_NO_FLAG = "Leave it out."
_FOR_TRAINING = {
    "total_timesteps": "Use total_steps.",
    "n_timesteps": "Use total_steps.",
    "num_envs": "Use n_envs.",
    "policy": "The network follows from the observation space. For a memory, use network='gru'.",
    "policy_kwargs": "Give its contents as settings: net_arch, critic_net_arch, activation, "
    "log_std_init, network, share_encoder and optimizer.",
    "activation_fn": "Use activation, with 'tanh' or 'relu'.",
    "features_extractor_class": "Use network, with an Equinox module.",
    "share_features_extractor": "Use share_encoder.",
    "optimizer_class": "Use optimizer, with any Optax optimiser.",
    "use_rms_prop": "Use optimizer=optax.rmsprop(7e-4).",
    "rms_prop_eps": "Use optimizer=optax.rmsprop(7e-4, eps=1e-5).",
    "ortho_init": f"Built-in networks always start orthogonal. {_NO_FLAG}",
    "lstm_hidden_size": "Use network='gru' and memory_size.",
    "clip_range_vf": f"The critic's loss is never clipped. {_NO_FLAG}",
    "use_sde": "There is no state-dependent exploration. Try distribution or log_std_init.",
    "sde_sample_freq": f"There is no state-dependent exploration. {_NO_FLAG}",
    "squash_output": "Use distribution='squashed'.",
    "normalize": "normalize_observations and normalize_returns are both on by default.",
    "norm_obs": "Use normalize_observations, which is on by default.",
    "norm_reward": "Use normalize_returns, which is on by default.",
    "env_wrapper": "Give a function that makes the environment with its wrappers.",
    "frame_stack": "Wrap the environment in gymnasium.wrappers.FrameStackObservation.",
    "vec_env_cls": "Use workers to step copies in other processes.",
    "n_critic_updates": "Use n_epochs.",
    "tensorboard_log": "Use tensorboard=True, which logs in the run's folder, out.",
    "eval_freq": "Use eval_every, which counts the steps of all copies together.",
    "n_eval_episodes": "Use eval_episodes.",
    "reward_threshold": "Use target_return.",
    "save_freq": "Use checkpoint_seconds.",
    "reset_num_timesteps": "Use resume=True to continue a run, or start_from for its weights.",
    "verbose": "The command line shows progress. In Python, use pg.ProgressDisplay.",
    "progress_bar": "The command line shows progress. In Python, use pg.ProgressDisplay.",
}
_FOR_FINETUNING = {
    "reward_funcs": "Use reward.",
    "train_dataset": "Use prompts.",
    "eval_dataset": "Use eval_prompts.",
    "processing_class": "Use tokenizer.",
    "peft_config": "Use lora=True and lora_rank, or pass a model that has its adapters.",
    "use_peft": "Use lora=True.",
    "lora_r": "Use lora_rank.",
    "args": "Give the contents of the TRL config as settings.",
    "output_dir": "Use out.",
    "max_steps": "Use total_steps, which counts updates.",
    "num_train_epochs": "Use total_steps. One epoch is the number of prompts ÷ n_prompts updates.",
    "num_generations": "Use group_size.",
    "per_device_train_batch_size": "Use n_prompts. Each of those gets group_size completions.",
    "gradient_accumulation_steps": "Raise n_prompts. micro_batch_tokens bounds the memory.",
    "max_completion_length": "Use max_new_tokens.",
    "max_prompt_length": f"A prompt is never cut. {_NO_FLAG}",
    "beta": "Use kl_coef.",
    "loss_type": "Use estimator.",
    "scale_rewards": "Use estimator: 'grpo' divides by a group's deviation, and 'rloo' does not.",
    "epsilon": f"Each batch gets one step, so nothing is clipped. {_NO_FLAG}",
    "lr_scheduler_type": "Use lr_schedule.",
    "bf16": "Use precision='bfloat16'.",
    "top_p": f"Sampling covers the whole vocabulary, so that the gradient is right. {_NO_FLAG}",
    "top_k": f"Sampling covers the whole vocabulary, so that the gradient is right. {_NO_FLAG}",
    "eval_steps": "Use eval_every.",
    "save_steps": "Use checkpoint_seconds.",
    "logging_steps": f"Every update is logged. {_NO_FLAG}",
    "report_to": "Use tensorboard=True, or a callback.",
    "resume_from_checkpoint": "Use resume=True, with the run's folder as out.",
}


def translation(name: str) -> str | None:
    """A message about a setting that belongs to one of those libraries."""
    for library, table in [("Stable-Baselines3", _FOR_TRAINING), ("TRL", _FOR_FINETUNING)]:
        if advice := table.get(name.lstrip("-").replace("-", "_")):
            return f"{name} is a setting of {library}. {advice}"
    return None
