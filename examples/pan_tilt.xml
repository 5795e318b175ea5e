<!-- A camera on a pan and tilt head, and a red ball that swings before it. Its simple shapes draw quickly. -->
<mujoco model="pan and tilt">
  <option integrator="implicitfast"/>
  <visual>
    <quality offsamples="0" shadowsize="0"/>
    <headlight ambient="0.5 0.5 0.5"/>
  </visual>
  <worldbody>
    <geom name="floor" type="plane" size="5 5 1" rgba="0.3 0.4 0.3 1"/>
    <geom name="crate" type="box" pos="2.5 -0.6 0.4" size="0.3 0.3 0.4" rgba="0.2 0.3 0.8 1"/>
    <body name="head" pos="0 0 1" gravcomp="1">
      <joint name="pan" axis="0 0 1"/>
      <joint name="tilt" axis="0 1 0"/>
      <geom type="box" pos="-0.06 0 0" size="0.05 0.05 0.05" rgba="0.2 0.2 0.2 1"/>
      <camera name="eye" xyaxes="0 -1 0 0 0 1" fovy="50"/>
    </body>
    <body name="pendulum" pos="2 0 7" euler="7 0 0">
      <joint name="swing" axis="1 0 0" ref="7" springref="0"/>
      <geom name="ball" pos="0 0 -5.7" size="0.1" rgba="0.9 0.05 0.05 1"/>
    </body>
  </worldbody>
  <actuator>
    <velocity name="pan" joint="pan" kv="1" ctrlrange="-3 3"/>
    <velocity name="tilt" joint="tilt" kv="1" ctrlrange="-3 3"/>
  </actuator>
</mujoco>
